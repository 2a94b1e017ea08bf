"""One small table, and the file variants in which applications save it."""

import gzip

import numpy as np
import pandas as pd

CLEAN_CSV = """town,code,size,day
Agliè,001,1234.5,2024-01-31
None,002,,2024-02-01
Ala,103,7.25,2024-02-02
Ala,104,8,2024-02-03
"""
ITALIAN_CSV = """town;code;size;day;;\r
Agliè; 001 ;1.234,5;31/01/2024;;\r
None;002;-;01/02/2024;;\r
;;;;;\r
"Ala";103; 7,25 ;02/02/2024;;\r
Ala;104;8;03/02/2024;;\r
"""
EXPECTED_FRAME = pd.DataFrame(
    {
        "town": ["Agliè", "None", "Ala", "Ala"],
        "code": ["001", "002", "103", "104"],
        "size": [1234.5, np.nan, 7.25, 8],
        "day": pd.date_range("2024-01-31", periods=4, unit="us"),
    }
)
#: File contents that must all be read as `EXPECTED_FRAME`.
FILE_VARIANTS = {
    "clean": CLEAN_CSV.encode(),
    "italian": ITALIAN_CSV.encode("cp1252"),
    "utf-16 with tabs": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "byte order mark": CLEAN_CSV.encode("utf-8-sig"),
    "space delimiters": CLEAN_CSV.replace(",,", ",NA,").replace(",", "   ").encode(),
    "CR line terminators": CLEAN_CSV.replace("\n", "\r").encode(),
    "title": f"Towns of 2024\n\n{CLEAN_CSV}".encode(),
    "metadata rows": f"Made by,Anna,,\nOn,Monday,,\n,,,\n{CLEAN_CSV}".encode(),
    "column groups": f"Place,,Facts,\n{CLEAN_CSV}".encode(),
    "units row": CLEAN_CSV.replace("day\n", "day\n,,km2,\n").encode(),
    "totals row": f"{CLEAN_CSV}Total,,1249.75,\n".encode(),
    "declared delimiter": f"sep=|\n{CLEAN_CSV.replace(',', '|')}".encode(),
    "currency": CLEAN_CSV.replace("1234.5", '"$1,234.50"').replace("7.25", "$7.25").encode(),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
}


def write_input_file(directory, content):
    """Write `content`, which is bytes or text, to table.csv in `directory` and return the path."""
    path = directory / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
