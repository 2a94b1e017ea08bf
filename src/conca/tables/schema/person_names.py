"""Recognition of labels that are names of people."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from conca.tables.schema.name_semantics import NameSemantics


@dataclass(frozen=True)
class PersonNameConfig:
    """The thresholds of recognition, as fractions of the distinct labels. All are heuristic."""

    #: Labels with a common name, if the column name or the form of the labels is evidence too.
    min_supported_fraction: float = 0.3
    #: Labels with a common name or a title, without other evidence.
    min_unsupported_fraction: float = 0.6
    #: Labels that are capitalized like names.
    min_capitalized_fraction: float = 0.8
    #: With at most this many labels, capitalization is no evidence.
    max_level_count: int = 10
    #: A longer label is a sentence.
    max_word_count: int = 3


PERSON_NAMES = PersonNameConfig()

_TITLES = ("dr", "mr", "mrs", "ms", "miss", "prof")
_WORD = re.compile(r"[^\W\d_]+")
_CAPITALIZED_WORDS = re.compile(r"[^\W\d_][^\W\d_a-z]?[^\d\s]*(\s+[^\d\s]+){1,4}")
_CAPITAL_LETTER = re.compile(r"[^\W\d_a-z]")


def are_person_names(name: NameSemantics, texts: Sequence[str]) -> bool:
    """Test whether the distinct `texts` of the column `name` are names of people."""
    config = PERSON_NAMES

    def compute_fraction(predicate: Callable[[str], object]) -> float:
        return sum(1 for text in texts if predicate(text)) / len(texts)

    common_fraction = compute_fraction(_has_common_name)
    if name.is_person_name:
        return len(texts) > 2 or common_fraction > 0
    has_many_levels = len(texts) > config.max_level_count
    are_full_names = has_many_levels and (
        compute_fraction(_CAPITALIZED_WORDS.fullmatch) > config.min_capitalized_fraction
    )
    if name.may_be_person and are_full_names:
        return True
    if name.is_generic_name and has_many_levels:
        return compute_fraction(_CAPITAL_LETTER.match) > config.min_capitalized_fraction or (
            common_fraction >= config.min_supported_fraction
        )
    if name.may_be_person or are_full_names:
        return common_fraction >= config.min_supported_fraction
    if compute_fraction(_has_title) >= config.min_unsupported_fraction:
        return True
    return len(texts) > 2 and common_fraction >= config.min_unsupported_fraction


@cache
def _load_names(file_name: str) -> frozenset[str]:
    return frozenset((files("conca") / "data" / file_name).read_text("utf-8").split())


def _has_title(text: str) -> bool:
    """Test whether `text` has a title such as "Dr" before a name, also after a comma."""
    words = _WORD.findall(text.lower().rpartition(",")[2])
    return len(words) > 1 and words[0] in _TITLES


def _has_common_name(text: str) -> bool:
    """Test whether `text` has a title, or a common given name or surname at its usual position."""
    if _has_title(text):
        return True
    surname_part, comma, given_part = text.lower().rpartition(",")
    given_words = _WORD.findall(given_part)
    surname_words = _WORD.findall(surname_part) if comma else given_words
    if not (0 < len(given_words) <= PERSON_NAMES.max_word_count and surname_words):
        return False
    has_given_name = given_words[0] in _load_names("given_names.txt")
    return has_given_name or surname_words[-1] in _load_names("surnames.txt")
