"""The protein, DNA and RNA alphabets, and the conversion of text to their symbols."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

GAP = "-"
_GAP_ALIASES = ".~*?"
_NUCLEOTIDES = "ACGTUN"
_AMBIGUOUS_NUCLEOTIDES = "NRYSWKMBDHVX"
# The fractions of `_NUCLEOTIDES` among all letters that identify a nucleic acid: without any
# letter that only proteins have, and with some. In proteins the fraction is about 0.3.
_MIN_NUCLEOTIDE_FRACTION = 0.6
_MIN_CERTAIN_NUCLEOTIDE_FRACTION = 0.95


@dataclass(frozen=True)
class Molecule:
    """A standard alphabet, and the IUPAC codes that are read as one of its symbols."""

    name: str
    #: The gap, then the residues.
    alphabet: str
    #: Ambiguous and non-standard residues, which count as gaps.
    ambiguous_residues: str
    #: A residue and its replacement, or an empty string.
    synonym: str = ""

    def normalize_sequences(self, sequences: Sequence[str]) -> list[str]:
        """Return upper-case `sequences`, with gaps for gap aliases and ambiguous residues."""
        replacements = {letter: letter for letter in string.ascii_uppercase}
        replacements |= dict.fromkeys(self.ambiguous_residues + _GAP_ALIASES, GAP)
        if self.synonym:
            replacements[self.synonym[0]] = self.synonym[1]
        lower_case = {letter.lower(): symbol for letter, symbol in replacements.items()}
        table = str.maketrans(replacements | lower_case)
        return [sequence.translate(table) for sequence in sequences]


MOLECULES = {
    "protein": Molecule("protein", "-ACDEFGHIKLMNPQRSTVWY", "BJOUXZ"),
    "dna": Molecule("dna", "-ACGT", _AMBIGUOUS_NUCLEOTIDES, synonym="UT"),
    "rna": Molecule("rna", "-ACGU", _AMBIGUOUS_NUCLEOTIDES, synonym="TU"),
}


def count_symbols(sequences: Sequence[str]) -> dict[str, int]:
    """Return the number of occurrences of each character, in the order of the code points."""
    counts: dict[str, int] = {}
    for chunk in iterate_code_points(sequences):
        chunk_counts = np.bincount(chunk)
        for code_point in np.flatnonzero(chunk_counts):
            symbol = chr(code_point)
            counts[symbol] = counts.get(symbol, 0) + int(chunk_counts[code_point])
    return dict(sorted(counts.items()))


def iterate_code_points(sequences: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield the concatenated code points of `sequences`, a few million at a time."""
    chunk_size = 1 + 2**22 // (1 + len(sequences[0]))
    for start in range(0, len(sequences), chunk_size):
        text = "".join(sequences[start : start + chunk_size])
        yield np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def detect_molecule(symbol_counts: dict[str, int]) -> Molecule:
    """Return the molecule whose composition `symbol_counts` resembles most."""
    counts = {
        letter: symbol_counts.get(letter, 0) + symbol_counts.get(letter.lower(), 0)
        for letter in string.ascii_uppercase
    }
    letter_count = sum(counts.values())
    nucleotide_count = sum(counts[letter] for letter in _NUCLEOTIDES)
    iupac_count = sum(counts[letter] for letter in set(_NUCLEOTIDES + _AMBIGUOUS_NUCLEOTIDES))
    min_fraction = _MIN_CERTAIN_NUCLEOTIDE_FRACTION
    if iupac_count == letter_count:
        min_fraction = _MIN_NUCLEOTIDE_FRACTION
    if nucleotide_count <= min_fraction * letter_count:
        return MOLECULES["protein"]
    return MOLECULES["rna" if counts["U"] > counts["T"] else "dna"]
