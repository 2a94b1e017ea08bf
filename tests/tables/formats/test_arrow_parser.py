import os

import numpy as np
import pytest
from support.table_files import write_input_file

import conca
from conca.tables.formats import records
from conca.tables.formats.arrow_parser import parse_rows_with_arrow

FUZZ_CASE_COUNT = int(os.environ.get("CONCA_DAMAGE_ROUNDS", "80"))
QUOTE_FRAGMENTS = [b'"', b'""', b' "a,b"', b'"a\nb"']
OTHER_FRAGMENTS = [b" ", b",", b"\n", b"\r", b"\n\n", b"\n,,\n", b"\0"]


def create_fuzzed_content(rng):
    """Return a regular CSV file with one or two fragments inserted near its end."""
    newline = [b"\n", b"\r\n"][rng.integers(2)]
    lines = [b"Export", b"name,size,note"] + [b'a b,1.5,"x,y"'] * 210
    content = newline.join(lines) + newline
    fragments = QUOTE_FRAGMENTS + OTHER_FRAGMENTS
    for index in len(content) - rng.integers(40, size=rng.integers(1, 3)):
        content = content[:index] + fragments[rng.integers(len(fragments))] + content[index:]
    return content


def read_with_parser(path, parser, monkeypatch):
    """Return the table or the error message of `open_table`, with `parser` as the fast path."""
    monkeypatch.setattr(records, "parse_rows_with_arrow", parser)
    try:
        table = conca.open_table(path)
    except ValueError as error:
        return str(error)
    return table.frame.to_csv(), table.lines.tolist(), table.dialect


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arrow_parser_matches_csv_module_on_fuzzed_files(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    was_accepted = []

    def parse_and_record(*arguments):
        rows = parse_rows_with_arrow(*arguments)
        was_accepted.append(rows is not None)
        return rows

    for _ in range(FUZZ_CASE_COUNT):
        content = create_fuzzed_content(rng)
        path = write_input_file(tmp_path, content)
        expected = read_with_parser(path, lambda *_: None, monkeypatch)
        assert read_with_parser(path, parse_and_record, monkeypatch) == expected, content[-60:]
    assert 0.1 < np.mean(was_accepted) < 0.9
