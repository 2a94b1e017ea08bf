import numpy as np
import pandas as pd
import pytest

import conca
from conca.tables.schema.schema_inference import infer_schema

NUMBERS = np.random.default_rng(0).integers(10**8, 9 * 10**8, 30).tolist()
NAMES = [
    f"{given} {family}"
    for given in ("Maria", "James", "Oluwaseun", "Priya", "Tadeusz")
    for family in ("Rossi", "Okafor", "Lindqvist")
]
IDENTIFIERS = {
    "c1": [f"u{number}@example.org" for number in NUMBERS[:3]],
    "c2": [f"+44 7700 {number % 10**6:06}" for number in NUMBERS],
    "c3": [f"({number % 800 + 200}) 555-{number % 10**4:04}" for number in NUMBERS],
    "c4": [f"{number // 10**6}-{number % 100:02}-{number % 10**4:04}" for number in NUMBERS],
    "c5": [f"DE44500105175{number}" for number in NUMBERS],
    "c6": NUMBERS,
    "c7": NAMES,
    "c8": [f"0{number}" for number in NUMBERS],
    "Surname": ["Rossi", "Okafor", "Lindqvist"],
    "patientID": [number % 10**6 for number in NUMBERS],
    "account_no": [f"AC{number % 10**5}" for number in NUMBERS],
    "customer": [f"C{number % 10**5}" for number in NUMBERS],
    "phone": [float(number) for number in NUMBERS[:5]],
}


def infer_role(name, labels):
    cells = pd.Series(labels).sample(300, replace=True, random_state=0, ignore_index=True)
    return infer_schema(pd.DataFrame({"x": np.arange(300) % 2, name: cells})).columns[name].role


@pytest.mark.parametrize(
    ("name", "labels", "role"),
    [
        ("phone", ["yes", "no"], "category"),
        ("mobile", range(40), "number"),
        ("address", ["U", "R"], "category"),
        ("subject", ["math", "art", "history"], "category"),
        ("name", ["height", "weight", "age"], "category"),
        ("city", ["San Jose", "Charlotte", "New York", "Paris", "Victoria"], "category"),
        ("customer", ["New Customer", "Returning Customer"], "category"),
        ("revenue", NUMBERS, "number"),
        ("gas", np.array(NUMBERS, "float32").tolist(), "number"),
        ("c", [1_600_000_000 + number // 10 for number in NUMBERS], "number"),
        ("c", [20240100 + day for day in range(1, 29)], "date"),
        ("plate", [f"Plate {number}" for number in range(1, 20)], "category"),
        ("subject", [f"{letter}ology" for letter in "ABCDEFGHIJKL"], "category"),
        ("brand", NAMES, "category"),
        ("market_cap", NUMBERS, "number"),
        ("revenue_per_account", NUMBERS, "number"),
        ("item_no", [number % 10**5 + 10**5 for number in NUMBERS], "category"),
        ("item", range(1, 7), "ordinal"),
        ("school", range(20), "number"),
        ("ean", NUMBERS, "category"),
        ("income", ["10000-19999", "20000-29999", "30000-39999"], "ordinal"),
        ("store", range(3, 45, 3), "category"),
        ("sales_per_store", range(3, 45, 3), "number"),
        ("product_id", NUMBERS, "category"),
        (0, NUMBERS, "number"),
    ],
)
def test_similar_columns_are_not_identifiers(name, labels, role):
    assert infer_role(name, labels) == role


SURNAMES = [stem + suffix for stem in ("Kowal", "Nwos", "Gunn") for suffix in "aeiou"]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("next_of_kin", "Zed {surname}"),
        ("bill_to", "Zed {surname}"),
        ("product_manager", "Zed {surname}"),
        ("What is your name?", "Zed {surname}"),
        ("customer", "{surname}"),
        ("c", "Maria {surname};Kenji {surname}"),
        ("item", "{surname}@example.org"),
        ("postal_address", "{number} {surname} Street, Leeds"),
        ("c", "Flat 2, {number} {surname} Close"),
        ("c", "{surname}strasse 4, 10115 Berlin"),
        ("c", "@{surname}"),
        ("c", "https://example.org/in/{surname}"),
        ("c", "2001:db8::{number}"),
        ("c", "0a1b2c3d-{number}-4abc-9def-0123456789ab"),
        ("c", "**** **** **** {number}"),
        ("USUBJID", "ABC-01-{number}"),
        ("hospital_number", "H{number}"),
        ("plate", "XYZ-{number}"),
        ("c", "B-AB {number}"),
        ("loyalty_card", "L{number}"),
        ("study_id", "S{number}"),
        ("family", "0{number}"),
        ("name", "{surname}"),
        ("created_by", "z{surname}"),
        ("address", "{surname} House, Leeds"),
        ("氏名", "{surname}"),
    ],
)
def test_repeated_personal_labels_are_identifiers(name, template):
    labels = [
        template.format(surname=surname, number=number)
        for number, surname in enumerate(SURNAMES, 1001)
    ]
    assert infer_role(name, labels) == "identifier"


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("daytime_phone", NUMBERS),
        ("sales_account_no", NUMBERS),
        ("candidate", NUMBERS),
        ("customer", [number % 10**5 + 10**5 for number in NUMBERS]),
        ("mrn", [481_113, 592_204, 730_015]),
        ("patient_id", ["P10481", "P59220", "P73001"]),
        ("doctor", ["Patel", "Nguyen", "Gunn"]),
        ("c", ["Dr. Gunn", "Dr. Nwosu"]),
        ("c", ["M. Rossi", "J. Smith", "A. Chen", "B. Gunn"]),
    ],
)
def test_integers_and_few_labels_of_people_are_identifiers(name, labels):
    assert infer_role(name, labels) == "identifier"


@pytest.mark.parametrize(
    "texts",
    [
        ["biopsy pending"],
        ["HIV positive", "HIV positive", "wife died", "lost job", "on parole"],
        ["Called patient about the result"] * 3 + ["Left a message for his wife"] * 2,
        ["患者は昨日自宅で転倒した", "家族に生検の結果を説明した"],
    ],
)
def test_few_phrases_in_a_sparse_column_are_text(texts):
    table = pd.DataFrame({"x": np.arange(100) % 2, "c": texts + [None] * (100 - len(texts))})
    assert infer_schema(table).columns["c"].role == "text"


def test_write_in_answers_shorter_than_a_level_are_not_stored():
    levels = ["the price was too high for what it is", "moved away"]
    write_ins = ["Other: ask Kowala", "ring 07700 900102", "ring 07700 900102", "is 078-05-1120"]
    schema = infer_schema(pd.DataFrame({"reason": levels * 100 + write_ins}))
    assert set(schema.columns["reason"].levels) == set(levels)


def test_no_output_contains_an_identifier_or_free_text(short_training, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(labels, 300) for name, labels in IDENTIFIERS.items()})
    sentences = [f"Called about biopsy result {number}" for number in NUMBERS]
    table["c9"] = sentences[:4] + [None] * 296
    table["comments"] = ["Left a voice message"] * 20 + [None] * 280
    table["source"] = ["web", "store"] * 149 + [sentences[5], "ann@example.org"]
    table["cost"] = rng.lognormal(8, 1, 300).round(2)
    model = conca.TableModel(random_state=0).fit(table)
    assert model.columns_["role"].tolist() == [
        *["identifier"] * len(IDENTIFIERS), "text", "text", "category", "number"
    ]  # fmt: skip

    conca.save(model, tmp_path / "model")
    saved_text = (tmp_path / "model").read_bytes().decode("latin-1")
    rows = model.sample(300)
    outputs = saved_text + model.report()
    secrets = [str(label) for labels in IDENTIFIERS.values() for label in labels]
    assert not [text for text in [*secrets, "biopsy", "voice", "ann@"] if text in outputs]
    assert not any(rows[name].isin(table[name]).any() for name in IDENTIFIERS)
    assert rows["c1"].str.endswith("@example.invalid").all()
    assert set(rows["source"].dropna()) == {"web", "store"}
    assert model.fill(table).equals(table)
    # A replacement can coincide with a value.
    assert sum(repr(cost) in saved_text for cost in table["cost"]) <= 8
