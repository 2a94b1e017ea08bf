"""Multiple sequence alignments, and their FASTA, A2M, A3M and Stockholm files."""

import io
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
lazy from Bio.AlignIO.StockholmIO import StockholmIterator
lazy from Bio.SeqIO.FastaIO import SimpleFastaParser

from conca.io.files import FilePath, decode_text, read_bytes
from conca.sequences.alphabets import MOLECULES, count_symbols, detect_molecule
from conca.utils.validation import check_choice

MAX_SEQUENCE_COUNT = 4_000_000

_FORMATS = ("fasta", "a2m", "a3m", "stockholm")
_STOCKHOLM_HEADER = "# STOCKHOLM"
_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_INSERT_COLUMN_MARKS = list(".-_~")  # in the reference annotation of a Stockholm file
# The records in which HH-suite stores secondary structure and solvent accessibility.
_ANNOTATION_NAMES = frozenset({"ss_pred", "ss_conf", "ss_dssp", "sa_dssp"})
_FASTA_COMMENT = re.compile(r"\n;[^\n]*")
_UNUSED_STOCKHOLM_ANNOTATION = re.compile(r"#=(?!GC\s+RF\s)")
_STOCKHOLM_PADDING = "~"  # replaces ".", which Biopython would convert to the deletion "-"


@dataclass(frozen=True, repr=False)
class Alignment(Sequence[str]):
    """A sequence of aligned strings of equal length. A slice is an `Alignment` too.

    Attributes
    ----------
    sequences : tuple of str
        The rows, which contain only symbols of `alphabet`.
    names : tuple of str
        The identifier of each row.
    molecule : str
        "protein", "dna" or "rna".
    """

    sequences: tuple[str, ...]
    names: tuple[str, ...]
    molecule: str

    @property
    def alphabet(self) -> str:
        """The gap "-", followed by the residues of `molecule`."""
        return MOLECULES[self.molecule].alphabet

    def __len__(self) -> int:
        return len(self.sequences)

    def __iter__(self) -> Iterator[str]:
        return iter(self.sequences)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> Alignment: ...

    def __getitem__(self, index: int | slice) -> str | Alignment:
        if isinstance(index, slice):
            return Alignment(self.sequences[index], self.names[index], self.molecule)
        return self.sequences[index]

    def __repr__(self) -> str:
        column_count = len(self.sequences[0]) if self.sequences else 0
        return f"<Alignment: {len(self):,} {self.molecule} sequences, {column_count:,} columns>"


class _Records(NamedTuple):
    names: list[str]
    sequences: list[str]


def read_alignment(
    path: FilePath, *, format: str | None = None, molecule: str | None = None
) -> Alignment:
    """Read the match columns of a multiple sequence alignment.

    Insertions are removed, all other residues become upper case, and ambiguous or non-standard
    residues become gaps.

    Parameters
    ----------
    path : str or path-like
        The file, gzipped or not.
    format : {"fasta", "a2m", "a3m", "stockholm"}, optional
        By default it is recognized from the suffix and the content.
    molecule : {"protein", "dna", "rna"}, optional
        By default it is recognized from the composition.

    Returns
    -------
    Alignment
    """
    if format is not None:
        check_choice("format", format, _FORMATS)
    if molecule is not None:
        check_choice("molecule", molecule, MOLECULES)
    text = decode_text(read_bytes(path), path)[0].lstrip()
    try:
        names, sequences = _parse_records(text, format or _get_declared_format(text, path))
        standard = MOLECULES[molecule] if molecule else detect_molecule(count_symbols(sequences))
        sequences = standard.normalize_sequences(sequences)
        _check_symbols(_Records(names, sequences), standard.alphabet)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return Alignment(tuple(sequences), tuple(names), standard.name)


def check_equal_lengths(sequences: Sequence[str], names: Sequence[str] | None = None) -> None:
    """Raise a `ValueError` that names the first sequence whose length is not the commonest."""
    expected_length = _count_lengths(sequences).most_common(1)[0][0]
    for index, sequence in enumerate(sequences):
        if len(sequence) != expected_length:
            label = f"at index {index}" if names is None else repr(names[index])
            raise ValueError(
                f"the sequence {label} has {len(sequence):,} columns, expected "
                f"{expected_length:,}: align the sequences, or remove it"
            )


def _count_lengths(sequences: Sequence[str]) -> Counter[int]:
    return Counter(map(len, sequences))


def _get_declared_format(text: str, path: FilePath) -> str | None:
    """Return the format that the header or suffix states. A2M is often saved as ".fasta"."""
    if text.startswith(_STOCKHOLM_HEADER):
        return "stockholm"
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    return suffix[1:] if suffix in (".a2m", ".a3m") else None


def _parse_records(text: str, format: str | None) -> _Records:
    """Return the names and the match columns, which are non-empty and of equal length."""
    if format == "stockholm":
        names, sequences = _parse_stockholm(text)
    else:
        names, sequences = _parse_fasta(text)
        if format is None:
            sequences = _remove_apparent_insertions(sequences)
        elif format != "fasta":
            sequences = _remove_insertions(sequences)
    check_equal_lengths(sequences, names)
    if not sequences[0]:
        raise ValueError("the sequences have no match columns: they are empty, or all insertions")
    return _Records(names, sequences)


def _check_sequence_count(sequence_count: int) -> None:
    if sequence_count > MAX_SEQUENCE_COUNT:
        raise ValueError(
            f"there are {sequence_count:,} sequences, above the limit of {MAX_SEQUENCE_COUNT:,}"
        )


def _parse_fasta(text: str) -> _Records:
    _check_sequence_count(1 + text.count("\n>"))
    records = _Records([], [])
    text = text.replace("\0", "")  # MMseqs2 ends the hits of each database with NUL
    for title, sequence in SimpleFastaParser(_open_text(_FASTA_COMMENT.sub("", text))):
        name = "".join(title.split(maxsplit=1)[:1])
        if name not in _ANNOTATION_NAMES:
            records.names.append(name)
            records.sequences.append(sequence)
    if not records.names:
        raise ValueError(
            "there are no sequences: expected lines that start with '>' (FASTA, A2M or A3M), or "
            f"the first line '{_STOCKHOLM_HEADER} 1.0'"
        )
    return records


def _open_text(text: str) -> io.TextIOWrapper:
    """Return a stream with universal newlines. `StringIO` would take 4 bytes per character."""
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")


def _remove_insertions(sequences: list[str]) -> list[str]:
    return [sequence.translate(_INSERTIONS) for sequence in sequences]


def _remove_apparent_insertions(sequences: list[str]) -> list[str]:
    """Remove lower case and dots if the rows are A3M or A2M, and not aligned FASTA."""
    match_columns = _remove_insertions(sequences)
    match_length, match_count = _count_lengths(match_columns).most_common(1)[0]
    raw_length, raw_count = _count_lengths(sequences).most_common(1)[0]
    # In A3M, only the match columns have equal lengths. A2M pads the insertions with dots.
    # Rows that are mostly lower case are masked FASTA, whose unequal lengths are an error.
    is_a3m = match_count > raw_count and 2 * match_length >= raw_length
    is_a2m = match_count == raw_count and any("." in row for row in sequences)
    is_a2m = is_a2m and any(row != row.upper() for row in sequences)
    return match_columns if match_length and (is_a3m or is_a2m) else sequences


def _prepare_stockholm_line(line: str) -> str:
    """Drop unused annotations, of which Biopython rejects valid ones, and mark the padding."""
    if _UNUSED_STOCKHOLM_ANNOTATION.match(line):
        return ""
    if line.startswith(_STOCKHOLM_HEADER):
        return line
    name, separator, symbols = line.replace("\t", " ").partition(" ")
    return name + separator + symbols.replace(".", _STOCKHOLM_PADDING)


def _parse_stockholm(text: str) -> _Records:
    text = "".join(map(_prepare_stockholm_line, _open_text(text)))
    parser = StockholmIterator(_open_text(text))
    try:
        alignment = next(parser, None)
    except (ValueError, AssertionError) as error:
        # The parser's error for unequal lengths does not name the sequence.
        if rows := getattr(parser, "sequences", None):
            check_equal_lengths(list(rows.values()), list(rows))
        reason = str(error) or "a sequence follows the terminator //"
        raise ValueError(f"this is not a valid Stockholm file: {reason}") from error
    if alignment is None:
        raise ValueError("the Stockholm alignment has no sequences")
    if text.count(f"\n{_STOCKHOLM_HEADER}"):
        raise ValueError("there are several Stockholm alignments: save one of them separately")
    _check_sequence_count(len(alignment))
    rows = np.array([bytes(record.seq) for record in alignment])
    symbols = rows.view(np.uint8).reshape(len(rows), -1)
    is_match = _find_match_columns(
        symbols, alignment.column_annotations.get("reference_annotation")
    )
    sequences = [row.tobytes().decode() for row in symbols.compress(is_match, axis=1)]
    return _Records([record.id for record in alignment], sequences)


def _find_match_columns(symbols: np.ndarray, reference_annotation: str | None) -> np.ndarray:
    """Follow `#=GC RF`, or else the convention that insert columns have lower case only."""
    if reference_annotation is not None:
        return ~np.isin(list(reference_annotation), _INSERT_COLUMN_MARKS)
    has_upper_case = ((symbols >= ord("A")) & (symbols <= ord("Z"))).any(axis=0)
    has_lower_case = ((symbols >= ord("a")) & (symbols <= ord("z"))).any(axis=0)
    has_both_cases = has_upper_case.any() and has_lower_case.any()
    if not has_both_cases or (has_upper_case & has_lower_case).any():
        return np.ones_like(has_upper_case)  # the letter case does not distinguish columns
    # A subset of an alignment has insert columns in which only the padding remains.
    is_padding = (symbols == ord(_STOCKHOLM_PADDING)).all(axis=0)
    return ~(has_lower_case | is_padding)


def _check_symbols(records: _Records, alphabet: str) -> None:
    valid_symbols = str.maketrans("", "", alphabet)
    for name, sequence in zip(records.names, records.sequences, strict=True):
        if invalid_symbols := sequence.translate(valid_symbols):
            raise ValueError(
                f"the sequence {name!r} contains {invalid_symbols[0]!r}, expected one of "
                f"{alphabet} or an IUPAC ambiguity code"
            )
