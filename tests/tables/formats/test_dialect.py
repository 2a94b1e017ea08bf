from support.table_files import FILE_VARIANTS, write_input_file

import conca
from conca.tables.formats.dialect import Dialect

DEFAULT_FORMAT = {"decimal": ".", "thousands": "", "prefix": "", "suffix": "", "date": ""}
#: The "dialect" entry of a model file in format 1, for the Italian file variant.
SAVED_DIALECT = {
    "separator": ";",
    "encoding": "cp1252",
    "byte_order_mark": False,
    "newline": "\r\n",
    "decimal": ",",
    "quoted": False,
    "header": True,
    "blank": "-",
    "styles": {
        "size": DEFAULT_FORMAT | {"decimal": ",", "thousands": "."},
        "day": DEFAULT_FORMAT | {"date": "%d/%m/%Y"},
    },
}


def test_dialect_round_trips_under_the_model_file_keys(tmp_path):
    dialect = conca.open_table(write_input_file(tmp_path, FILE_VARIANTS["italian"])).dialect
    assert dialect.to_saved() == SAVED_DIALECT
    assert Dialect.from_saved(SAVED_DIALECT) == dialect
