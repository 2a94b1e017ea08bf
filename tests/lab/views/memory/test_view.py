import re

from support.browser_helpers import (
    click_button,
    get_card,
    get_chart_series,
    has_overflow_on_phone,
    select_option,
)


def test_drawing_is_stored_recalled_forgotten_and_restored(open_view, expect):
    page = open_view("memory")
    gallery_card = get_card(page, "Stored patterns")
    recall_card = get_card(page, "Drawing pad")
    pattern_buttons = gallery_card.locator(".gallery button")
    foreground_cells = recall_card.locator("[aria-pressed=true]")
    expect(gallery_card).to_contain_text("It holds 3 of 3")
    letter_names = pattern_buttons.all_inner_texts()
    click_button(gallery_card, "X")
    click_button(page, "Hide the bottom")
    expect(foreground_cells).to_have_count(7)
    click_button(page, "Repair")
    expect(recall_card).to_contain_text("Recalled X")
    expect(foreground_cells).to_have_count(13)

    click_button(page, "Clear")
    recall_card.get_by_label("row 4, column 1").hover()
    page.mouse.down()
    for column in range(2, 8):
        recall_card.get_by_label(f"row 4, column {column}").hover()
    page.mouse.up()
    for key in "ArrowUp", "ArrowRight", "Enter":
        page.keyboard.press(key)
    expect(recall_card.get_by_label("row 3, column 2")).to_have_attribute("aria-pressed", "true")
    expect(foreground_cells).to_have_count(8)
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Repair")).to_be_focused()

    click_button(page, "Store this drawing")
    expect(gallery_card).to_contain_text("It holds 4 of 4")
    click_button(page, "Flip 6 cells")
    click_button(page, "Repair")
    expect(recall_card).to_contain_text("Recalled #1")
    energies = [energy for _, energy in get_chart_series(page, "The energy at each step")[0]]
    assert energies == sorted(set(energies), reverse=True)
    assert len(energies) >= 7

    click_button(page, "Forget this one")
    expect(pattern_buttons).to_have_text(letter_names)
    page.reload()
    click_button(page, "Undo")
    expect(pattern_buttons).to_have_text([*letter_names, "#1"])
    assert not has_overflow_on_phone(page)


def test_lessons_show_capacity_and_spurious_minimum(open_view, expect):
    page = open_view("memory")
    gallery_card = get_card(page, "Stored patterns")
    recall_card = get_card(page, "Drawing pad")
    expect(gallery_card).to_contain_text("It holds 3 of 3")
    select_option(page, "Learning rule", "Hebb's rule")
    for _ in range(3):
        click_button(page, "Add 5 random ones")
    expect(gallery_card).to_contain_text(re.compile(r"It holds \d of 18 patterns. The red ones"))
    # The gallery replaces the library's UnstablePatternWarning.
    expect(gallery_card.locator(".messages p")).to_have_count(0)
    select_option(page, "Learning rule", "Dense memory")
    expect(gallery_card).to_contain_text("It holds 18 of 18")

    click_button(page, "Start again")
    expect(gallery_card).to_contain_text("It holds 3 of 3")
    expect(gallery_card).to_contain_text("Pseudo-inverse")
    click_button(page, "Clear")
    click_button(page, "Repair")
    expect(recall_card).to_contain_text("It stopped in a false valley")
