import io

import openpyxl
import pandas as pd
import pytest
from support.browser_helpers import (
    click_button,
    download_file,
    get_card,
    get_chart_series,
    get_file_input,
    get_select,
    has_overflow_on_phone,
    interrupt_connection,
    select_option,
    upload_file,
)

import conca
from conca.lab.datasets import generate_customers

# HTML and a Vue template expression, which the page must display literally.
MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"
OPTION_LISTS = ("C", "R", "SQL", "C|R", "R|SQL", "C|R|SQL")
CREATE_DATA_TRANSFER_JS = """([name, bytes]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(bytes)], name));
    return transfer;
}"""
CLICK_BUTTONS_JS = """labels => {
    const buttons = [...document.querySelectorAll("button")];
    for (const label of labels) buttons.find(button => button.textContent == label).click();
}"""


def click_buttons_together(page, labels):
    """Send the clicks in one batch, and return the downloads that they start, by file name."""
    downloads = {}
    page.on("download", lambda download: downloads.update({download.suggested_filename: download}))
    with page.expect_download(lambda download: len(downloads) == len(labels)):
        page.evaluate(CLICK_BUTTONS_JS, labels)
    return downloads


def test_example_table_supports_queries_and_concurrent_downloads(open_view, expect):
    page = open_view()
    click_button(page, "Made-up customers")
    prediction_card = get_card(page, "Answer")
    recommendation_card = get_card(page, "What to change")
    download_card = get_card(page, "Download")
    expect(get_card(page, "The oddest rows").locator("mark")).to_have_count(8)
    real_percents, synthetic_percents = get_chart_series(page, "synthetic distribution")
    contract_frequencies = generate_customers()["Contract"].value_counts(normalize=True)
    assert real_percents == pytest.approx(100 * contract_frequencies.sort_index())
    assert synthetic_percents == pytest.approx(real_percents, abs=10)

    select_option(page, "Internet", "No internet")
    page.get_by_label("Months").fill("soon")
    expect(prediction_card).to_contain_text("'Months' contains 'soon'")
    expect(prediction_card).not_to_contain_text("Renews:")
    page.get_by_label("Months").fill("500")
    expect(prediction_card).to_contain_text("Months: 500 is outside the table's range, 1 to 72")
    page.get_by_label("Months").fill("")
    page.get_by_label("Rows", exact=True).fill("1000000000")
    click_button(page, "Synthetic rows")
    expect(download_card).to_contain_text("“Rows” is 1,000,000,000, above the limit")

    page.get_by_label("Rows", exact=True).fill("5000")
    page.get_by_text("Keep what the form says").click()
    expect(download_card).to_contain_text("It fills")
    downloads = click_buttons_together(page, ["Synthetic rows", "Filled table", "Model"])
    synthetic_rows = pd.read_csv(downloads["customers-synthetic.csv"].path())
    assert synthetic_rows["Streaming"].tolist() == ["No internet"] * 5000
    assert pd.read_csv(downloads["customers-filled.csv"].path()).notna().all(axis=None)
    model = conca.load(downloads["customers.conca"].path())
    probability = model.predict_proba({"Internet": "No internet"}, "Renews")["Yes"].item()
    expect(prediction_card).to_contain_text(f"Yes{probability:.0%}")

    expect(recommendation_card).to_contain_text("Choose the outcome that you want")
    select_option(page, "To get Renews", "Yes")
    select_option(page, "I can change", "Contract")
    expect(get_select(page, "I can change")).to_contain_text("Contract")
    expect(recommendation_card.get_by_role("listitem").first).to_contain_text("Contract: Two year")
    expect(recommendation_card).to_contain_text(f"The chance is now {probability:.0%}")
    assert not has_overflow_on_phone(page)


def test_work_survives_reload_navigation_outage_errors_and_refits(open_view, expect):
    page = open_view()
    columns_card = get_card(page, "Columns")
    prediction_card = get_card(page, "Answer")

    def assert_work_is_kept():
        expect(page.get_by_label("Months")).to_have_value("500")
        expect(page.get_by_label("Contract")).to_have_value("Monthly")
        expect(prediction_card).to_contain_text("Months: 500 is outside")
        expect(page.get_by_role("button", name="Filled table")).to_be_enabled()

    def change_role(column, old_role, new_role):
        # Each assertion waits for the server to process the preceding selection.
        select_option(page, "Column", column)
        expect(get_select(page, "Role")).to_contain_text(old_role)
        select_option(page, "Role", new_role)
        expect(get_select(page, "Role")).to_contain_text(new_role)

    def assert_roles(*row_names):
        for row_name in row_names:
            expect(columns_card.get_by_role("row", name=row_name)).to_be_visible()

    customers = generate_customers(80)[["Contract", "Months", "Payment", "Bill", "Renews"]]
    upload_file(page, "customers.csv", customers.to_csv(index=False).encode())
    select_option(page, "Contract", "Monthly")
    page.get_by_label("Months").fill("500")
    assert_work_is_kept()
    page.reload()
    assert_work_is_kept()
    page.get_by_role("tab", name="Solve").click()
    page.wait_for_url("**/solve")
    expect(prediction_card).to_be_hidden()
    page.go_back()
    expect(prediction_card).to_be_visible()
    interrupt_connection(page)
    assert_work_is_kept()

    upload_file(page, "photo.png", bytes(range(256)) * 9)
    expect(get_card(page, "Your table")).to_contain_text("photo.png is not text")
    assert_work_is_kept()
    click_button(page, "Go back to it")
    expect(get_card(page, "Your table")).not_to_contain_text("photo.png is not text")

    columns_card.get_by_text("Change a role").click()
    change_role("Contract", "automatic", "number")
    change_role("Payment", "automatic", "ignore")
    change_role("Bill", "automatic", "ignore")
    click_button(page, "Learn again")
    expect(columns_card).to_contain_text("“Role” and “Missing codes” of Contract stay as they were")
    assert_roles("Payment ignore", "Bill ignore", "Contract category")
    expect(get_card(page, "What do you know?")).not_to_contain_text("Payment")
    assert_work_is_kept()
    change_role("Bill", "ignore", "automatic")
    click_button(page, "Learn again")
    assert_roles("Bill number", "Payment ignore")

    other_browser_page = open_view()
    expect(get_card(other_browser_page, "Your table")).to_be_visible()
    expect(get_card(other_browser_page, "Columns")).to_have_count(0)
    click_button(page, "Seven evenings")
    expect(prediction_card).to_contain_text("went_out:")
    click_button(page, "Back to customers.csv")
    assert_work_is_kept()
    expect(get_card(other_browser_page, "Columns")).to_have_count(0)


def read_workbook_cells(content):
    """Return the value and the formatting of every cell, by sheet name and coordinate."""
    return {
        (sheet.title, cell.coordinate): (cell.value, cell.number_format, cell.font.b)
        for sheet in openpyxl.load_workbook(io.BytesIO(content))
        for row in sheet.iter_rows()
        for cell in row
    }


def test_filled_workbook_differs_only_in_the_selected_missing_cells(open_view, expect):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["size", "kind", "comment"])
    for index in range(40):
        sheet.append([1.5 + index, "ab"[index % 2], None])
    sheet["A1"].font = openpyxl.styles.Font(bold=True)
    sheet["A2"].number_format = "0.000"
    sheet["A5"] = sheet["B7"] = None
    sheet["A9"] = 77
    workbook.create_sheet("Totals")["A1"] = "=SUM(Sheet!A2:A41)"
    buffer = io.BytesIO()
    workbook.save(buffer)

    page = open_view()
    download_card = get_card(page, "Download")
    data_transfer = page.evaluate_handle(
        CREATE_DATA_TRANSFER_JS, ["Book 1.XLSX", list(buffer.getvalue())]
    )
    page.locator(".drop-zone").dispatch_event("dragover", {"dataTransfer": data_transfer})
    page.locator(".q-uploader__dnd").dispatch_event("drop", {"dataTransfer": data_transfer})
    expect(download_card).to_contain_text("It fills 2 missing cells")
    page.get_by_text("Change a role").click()
    select_option(page, "Column", "size")
    page.get_by_label("Missing codes", exact=True).fill("77; -1")
    click_button(page, "Learn again")
    expect(download_card).to_contain_text("It fills 3 missing cells")
    select_option(page, "Columns to fill", "size")
    expect(download_card.get_by_role("row", name="kind")).to_contain_text("not requested")

    original_cells = read_workbook_cells(buffer.getvalue())
    download = download_file(page, "Filled table")
    assert download.suggested_filename == "Book 1-filled.xlsx"
    filled_cells = read_workbook_cells(download.path().read_bytes())
    assert filled_cells.keys() == original_cells.keys()
    changed_keys = [key for key in original_cells if filled_cells[key] != original_cells[key]]
    assert changed_keys == [("Sheet", "A5"), ("Sheet", "A9")]


def test_markup_is_escaped_and_dialect_is_preserved(open_view, expect):
    page = open_view()
    rows = [
        f"=1+1;{index},5;nein" if index % 2 else f"{MARKUP};{index},5;ja" for index in range(40)
    ]
    csv_text = "\r\n".join([f"{MARKUP};größe;<b>gut", *rows, ";40,5;nein", ""])
    filename = "<img src=x onerror=alert(2)>.csv"
    upload_file(page, filename, csv_text.encode("cp1252"))
    expect(get_card(page, "Columns")).to_contain_text(f"{filename} has 41 rows")
    select_option(page, "To get <b>gut", "ja")
    expect(get_card(page, "What to change")).to_contain_text(f"{MARKUP}: {MARKUP}")
    page.get_by_text("First rows").click()
    select_option(page, MARKUP, MARKUP)
    expect(get_card(page, "Answer")).to_contain_text("<b>gut: ja")
    page.get_by_label("größe").fill(MARKUP)
    expect(get_card(page, "Answer")).to_contain_text(f"contains '{MARKUP}'")
    assert page.locator("img").count() == 0
    assert not has_overflow_on_phone(page)

    imputed_text = download_file(page, "Filled table").path().read_bytes().decode("cp1252")
    assert imputed_text == csv_text.replace("\n;40,5", "\n'=1+1;40,5")
    synthetic_text = download_file(page, "Synthetic rows").path().read_text("cp1252")
    first_cells = {line.split(";")[0] for line in synthetic_text.splitlines()}
    assert first_cells - {""} == {MARKUP, "'=1+1"}
    report = download_file(page, "Report").path().read_text()
    assert "&lt;img src=x" in report
    assert "<img src=x" not in report


def test_view_recovers_from_rejected_and_ambiguous_files(open_view, expect, tmp_path):
    page = open_view()
    file_card = get_card(page, "Your table")
    oversized_path = tmp_path / "oversized.csv"
    with oversized_path.open("wb") as file:
        file.truncate(2**30 + 1)
    get_file_input(page).set_input_files(oversized_path)
    expect(file_card).to_contain_text("above the limit of 1 GiB")

    upload_file(page, "names.csv", b"name,country\n" + b"x,y\n" * 3)
    expect(get_card(page, "Columns")).to_contain_text("can be modelled")
    expect(page.get_by_role("button", name="Start learning")).to_be_visible()

    rows = [f"1/{1 + index % 9}/2024,{OPTION_LISTS[index % 6]}" for index in range(36)]
    upload_file(page, "survey.csv", "\n".join(["day,tools", *rows]).encode())
    expect(file_card).to_contain_text("as text: say which under “Dates” in Reading options")
    file_card.get_by_text("Reading options", exact=True).click()
    select_option(page, "Dates", "day first")
    expect(get_card(page, "Columns").get_by_role("row", name="day date")).to_be_visible()
    select_option(page, "Predict", "day")
    select_option(page, "tools", "SQL")
    expect(get_select(page, "tools")).to_contain_text("SQL")
    select_option(page, "tools", "R")
    expect(get_select(page, "tools")).to_contain_text("SQL, R")
