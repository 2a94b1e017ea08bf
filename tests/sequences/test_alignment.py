"""`read_alignment`."""

import gzip

import pytest

import conca

NAMES = ("first", "second/3-9", "third")
SEQUENCES = ("MKV-LE", "MRVFLE", "-KIF-D")
FASTA = ">first a description\nMKV\n-LE\n\n>second/3-9\nMRVFLE\n>third\n-KIF-D\n"
A2M = ">first\nMK..V-LE.\n>second/3-9\nMRagVFLE.\n>third\n-Kw.IFXDy\n"
A3M = ">ss_pred\nCCHHHC\n>first\nMKV-LE\n>second/3-9\nMRagVFLE\n>third\n-KwIFXDy\n"
STOCKHOLM = """# STOCKHOLM 1.0
#=GF ID example
#=GS first DE a description

first      MK..V
second/3-9 MRagV
third\t-Kw.I
{}
first      -LE
second/3-9 FLE
third      FBD
{}
//
"""


@pytest.fixture
def read_text(tmp_path):
    def read_file(text, name="input.fasta", **options):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return conca.read_alignment(tmp_path / name, **options)

    return read_file


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (FASTA, "input.fasta"),
        ("\ufeffTitle\r\n" + FASTA.replace("\n", "\r\n"), "input.fa.gz"),
        (FASTA.replace("MRVFLE", "mrvFLE").replace("-KIF-D", ".KIFZD"), "input.fasta"),
        (FASTA.lower(), "input.txt"),
        (A2M, "input.a2m"),
        (A2M, "input.fasta"),
        ("#6\t1\n" + A3M + "\0", "INPUT.A3M.gz"),
        (A3M, "input.fasta"),
        (A3M.replace(">third", "\0>third"), "input.a3m"),
        (FASTA.replace("\nMKV", "\n;a comment\nMKV"), "input.fasta"),
        (STOCKHOLM.format("#=GF CC", "#=GR third PP"), "input.sto"),
        (STOCKHOLM.format("", "").replace("ag", "a."), "input.sto"),
        ("# STOCKHOLM 1.0\nfirst MKV-LE\nsecond/3-9 mrvfle\nthird -KIF-D\n//", "input.sto"),
        (STOCKHOLM.format("", ""), "input.sto"),
        (STOCKHOLM.replace("ag", "AG").format("#=GC RF xx..x\n", "#=GC RF xxx"), "input.gz"),
    ],
)
def test_each_format_gives_the_match_columns(read_text, text, name):
    alignment = read_text(text, name)
    assert tuple(alignment) == SEQUENCES
    assert alignment.names == NAMES
    assert alignment.alphabet == "-ACDEFGHIKLMNPQRSTVWY"
    assert alignment[1:].names == NAMES[1:]


@pytest.mark.parametrize(
    ("row", "options", "molecule", "expected"),
    [
        ("ACGUUNRt-", {}, "rna", "ACGUU--U-"),
        ("acgtnacgy", {}, "dna", "ACGT-ACG-"),
        ("ACGTN", {"molecule": "protein"}, "protein", "ACGTN"),
        ("MKVUOXJ*", {}, "protein", "MKV-----"),
    ],
)
def test_alphabet_is_recognized_and_ambiguous_residues_become_gaps(
    read_text, row, options, molecule, expected
):
    alignment = read_text(f">a\n{row}\n", **options)
    assert alignment.molecule == molecule
    assert alignment[0] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FASTA.replace("MKV\n", "MK\n"), "'first' has 5 columns, expected 6"),
        (A3M.replace("FXD", "FD"), "'third' has 5 columns, expected 6"),
        (STOCKHOLM.format("", "").replace("FLE", "FL"), "'second/3-9' has 7 columns, expected 8"),
        (FASTA.replace("FLE", "F3E"), "'second/3-9' contains '3'"),
        (STOCKHOLM.format("", "") * 2, "several Stockholm alignments"),
        ("# STOCKHOLM 1.0\n//\n", "no sequences"),
        ("MKV\nMRV\n", "no sequences"),
        (">a\nacGTac\n>b\nacGTa\n>c\nacGTac\n", "'b' has 5 columns, expected 6"),
        ("", "no sequences"),
        (">a\n>b\n", "no match columns"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(read_text, text, message):
    with pytest.raises(ValueError, match=f"input.fasta: .*{message}"):
        read_text(text)
