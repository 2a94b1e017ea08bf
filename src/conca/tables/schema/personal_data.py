"""Recognition of columns and labels that identify a person or contain free text."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from conca.tables.schema.binning import ValueCounts
from conca.tables.schema.levels import LabelCounts, Level
from conca.tables.schema.name_semantics import PERSON_WORDS, NameSemantics
from conca.tables.schema.person_names import are_person_names
from conca.tables.schema.value_format import format_value


@dataclass(frozen=True)
class PersonalDataConfig:
    """The thresholds of recognition. All values are heuristic."""

    #: The number of distinct labels that are inspected.
    sample_size: int = 300
    #: The fraction of distinct labels that must have a pattern, such as that of a phone number.
    min_pattern_fraction: float = 0.5
    #: A column with at most this many distinct values needs more evidence than its name.
    max_level_count: int = 10
    #: Integers of one length of at least this many digits are assigned, not measured.
    min_digit_count: int = 8
    #: A code of this many characters is an identifier if the column name is evidence too.
    min_code_length: int = 5
    min_equal_length_fraction: float = 0.85
    #: Integers are rounded measurements if more than this fraction of them is even.
    max_even_fraction: float = 0.95
    #: A label of this many words is a sentence.
    min_sentence_word_count: int = 4
    #: A column is free text if this fraction of its cells are sentences that occur once.
    min_sentence_fraction: float = 0.2
    #: In a sparse column, a sentence that occurs at most this often counts too.
    max_sparse_sentence_count: int = 3
    #: A sparse column is free text if this fraction of its cells are phrases that occur once.
    min_phrase_fraction: float = 0.5
    #: More than `max_level_count` labels of this mean word count are free text even if they repeat.
    min_prose_word_count: float = 10


PERSONAL_DATA = PersonalDataConfig()

_EMAIL = r"[\w.+'-]{1,64}@[\w-]{1,63}\.[\w.-]{2,63}"
_STREET_ADDRESS = (
    r"(?i)(.{0,40}, )?(\d{1,5}\w?,? (\w+\.? ){1,3}(street|st|road|rd|avenue|ave|lane|ln|drive|dr"
    r"|blvd|boulevard|close|court|crescent|place|terrace|way)\b"
    r"|\d{1,5}\w?,? (rue|avenue|boulevard|chemin) "
    r"|(via|viale|piazza|calle|avenida|rua) \D{2,40} \d"
    r"|\D{0,40}(stra(ss|ß)e|str\.|weg|platz|gasse|straat|gatan) \d).*"
)
#: The patterns of whole labels that are personal under any column name, by the description in the
#: column's note.
_CONTACT_PATTERNS = {
    "e-mail addresses": re.compile(rf"(.{{0,80}}[\s<:])?{_EMAIL}>?"),
    "street addresses": re.compile(_STREET_ADDRESS),
    "user names": re.compile(r"@[^\W\d][\w.]{2,}|\S+\.\w+/(in|u|users?|people|profiles?)/\S+"),
    "home pages": re.compile(r"\S+\.\w+/[~@]\S+"),
}
#: The patterns that product codes can have too.
_CODE_PATTERNS = {
    "IP addresses": re.compile(r"(?i)(\d{1,3}\.){3}\d{1,3}|[\da-f]{4}(:[\da-f]{0,4}){2,7}"),
    "device or session identifiers": re.compile(
        r"(?i)([\da-f]{2}[:-]){5}[\da-f]{2}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{32,64}"
    ),
    "phone or account numbers": re.compile(
        r"(?!\d{4}-\d\d-\d\d|\d+ ?- ?\d+0{3}$|\d+ ?- ?\d+9{3}$|\d+\.\d+$)"
        r"\+?(\(?\d\)?[ ./-]{0,2}){9,19}( ?(x|ext\.?) ?\d{1,5})?|[2-9]\d\d-\d{4}(?<!00)"
        r"|[\d -]{0,7}([*xX•][ -]?){4,15}\d{4}"
    ),
    "bank account numbers": re.compile(r"[A-Z]{2}\d\d( ?[A-Z\d]){11,30}"),
    "vehicle numbers": re.compile(
        r"[A-Z]{2}\d\d [A-Z]{3}|[A-Z]{2}[ -]\d{3}[ -][A-Z]{2}|[A-ZÄÖÜ]{1,3}-[A-Z]{1,2} \d{2,4}"
        r"|(?=.*[A-Z])[A-HJ-NPR-Z\d]{13}\d{4}"
    ),
    "national numbers": re.compile(
        r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]|[A-Z]{2}( ?\d\d){3} ?[A-D]|\d{8}-?[A-Z]"
    ),
}
_LABEL_PATTERNS = _CONTACT_PATTERNS | _CODE_PATTERNS
#: An e-mail address, or a phone or national number, anywhere in a label.
_EMBEDDED_IDENTIFIER = re.compile(
    rf"{_EMAIL}|(?<![\d-])(\(?\d{{3}}\)?[ .-]\d{{2,3}}[ .-]\d{{4}}\b|(\+|\b0)[1-9](\d ?){{8,13}})"
)
_WRITE_IN_PREFIX = re.compile(r"(?i)others? ?(\(.{0,30}\))? ?(:|[-–] )")
#: Longer labels are not matched against the patterns, which keeps the cost linear.
_MAX_PATTERN_LENGTH = 200
_MIN_CONTACT_NUMBER = 100_000
_NUMBERED_PERSON = re.compile(rf"(?i)({PERSON_WORDS})[ _#-]*\d+")
#: Text without a digit, and with a lowercase letter.
_PLAIN_WORDS = re.compile(r"(?=.*[a-z])\D*")
#: Text with a digit, other than a word and a small number such as "Plate 12".
_CODE = re.compile(rf"(?![A-Za-z]{{4,}}[ _-]?\d\d?$)(?=\D*\d).{{{PERSONAL_DATA.min_code_length},}}")
#: Chinese and Japanese have no spaces. Their words have about two characters.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")


def describe_personal_labels(name: Hashable, label_counts: LabelCounts) -> str | None:
    """Describe the identifiers that the labels of the column `name` are, or return None."""
    stride = 1 + len(label_counts.labels) // PERSONAL_DATA.sample_size
    texts = [
        format_value(label).strip()[:_MAX_PATTERN_LENGTH] for label in label_counts.labels[::stride]
    ]
    semantics = NameSemantics.from_name(name)
    patterns = _CONTACT_PATTERNS if semantics.is_product else _LABEL_PATTERNS
    for description, pattern in patterns.items():
        if _has_pattern(texts, pattern):
            return description
    if semantics.is_product:
        return None
    # A cell can list several people.
    items = {item.strip() for text in texts for item in re.split("[;|]", text)}
    if are_person_names(semantics, list(items)):
        return "names of people"
    if _are_person_codes(semantics, texts):
        return "identifies a person or an account"
    return None


def _are_person_codes(name: NameSemantics, texts: Sequence[str]) -> bool:
    """Test whether the distinct `texts` of the column `name` are logins or codes of people."""
    if len(texts) <= PERSONAL_DATA.max_level_count:
        is_named_code = name.is_identifier and not name.is_contact and _has_pattern(texts, _CODE)
        return is_named_code or (name.is_login and len(texts) > 2)
    if name.is_login or name.is_person or name.is_address:
        return True
    if name.is_identifier or name.is_role:
        # Words under such a name can be brands of phones, or school subjects.
        return not _has_pattern(texts, _PLAIN_WORDS)
    is_named_code = name.may_be_identifier and _has_pattern(texts, _CODE)
    return is_named_code or _has_pattern(texts, _NUMBERED_PERSON)


def _has_pattern(texts: Sequence[str], pattern: re.Pattern[str]) -> bool:
    """Test whether `pattern` matches at least `min_pattern_fraction` of `texts` completely."""
    match_count = sum(1 for text in texts if pattern.fullmatch(text))
    return match_count >= PERSONAL_DATA.min_pattern_fraction * len(texts)


def are_personal_integers(name: Hashable, value_counts: ValueCounts) -> bool:
    """Test whether the integers of the column `name` identify people or accounts."""
    config = PERSONAL_DATA
    semantics = NameSemantics.from_name(name)
    values = value_counts.values
    if values[0] < 0 or semantics.is_product:
        return False
    has_many_values = len(values) > config.max_level_count
    digit_counts = np.log10(np.maximum(values, 1)).astype(int) + 1
    digit_count = float(np.median(digit_counts))
    if semantics.is_identifier:
        if semantics.is_contact:
            return bool(np.median(values) >= _MIN_CONTACT_NUMBER)
        return has_many_values or digit_count >= config.min_code_length
    if not has_many_values or semantics.is_quantity:
        return False
    equal_length_fraction = int(np.bincount(digit_counts).max()) / len(values)
    # Rounding to few decimal or binary digits leaves even numbers, which float64 does above 2**53.
    is_rounded = bool(values[-1] < 2**53 and np.mean(values % 2 == 0) > config.max_even_fraction)
    if is_rounded or equal_length_fraction < config.min_equal_length_fraction:
        return False
    if semantics.may_be_identifier:
        # An amount under such a name, as in "loan", rarely repeats.
        has_repeats = value_counts.total_count >= 2 * len(values)
        if digit_count >= config.min_digit_count or (
            has_repeats and digit_count >= config.min_code_length
        ):
            return True
    return digit_count >= config.min_digit_count and not _are_times(values)


def _are_times(values: np.ndarray) -> bool:
    """Test whether sorted integers are dates as YYYYMMDD, or Unix times from 2001 to 2039."""
    is_in_date_range = values[0] >= 1800_00_00 and values[-1] < 2200_00_00
    if is_in_date_range and np.all(values // 100 % 100 <= 12) and np.all(values % 100 <= 31):
        return True
    return any(values[0] >= 1e9 * unit and values[-1] < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))


def _count_words(label: Level) -> int:
    return len(_WORD.findall(format_value(label)))


def is_sensitive_label(label: Level) -> bool:
    """Test whether one `label` is a sentence, or contains an identifier."""
    if not isinstance(label, str):
        return False
    return _count_words(label) >= PERSONAL_DATA.min_sentence_word_count or _has_identifier(label)


def _has_identifier(label: str) -> bool:
    text = label.strip()[:_MAX_PATTERN_LENGTH]
    if _EMBEDDED_IDENTIFIER.search(text):
        return True
    return any(pattern.fullmatch(text) for pattern in _LABEL_PATTERNS.values())


def is_free_text(name: Hashable, label_counts: LabelCounts, row_count: int) -> bool:
    """Test whether a column that may be sparse contains free text instead of levels."""
    config = PERSONAL_DATA
    semantics = NameSemantics.from_name(name)
    counts = np.array(label_counts.counts)
    cell_count = int(counts.sum())
    word_counts = np.array(list(map(_count_words, label_counts.labels)))
    is_singleton = counts == 1
    is_sentence = word_counts >= config.min_sentence_word_count
    if semantics.is_comment and (is_sentence | is_singleton).any():
        return True
    if len(counts) > config.max_level_count and word_counts.mean() >= config.min_prose_word_count:
        return not semantics.is_product
    min_sentence_count = config.min_sentence_fraction * cell_count
    is_sparse = 2 * cell_count < row_count
    if not is_sparse:
        sentence_count = int(np.count_nonzero(is_sentence & is_singleton))
        return sentence_count > config.max_level_count / 2 and sentence_count >= min_sentence_count
    phrase_count = np.count_nonzero(is_singleton & (word_counts > 1))
    is_rare_sentence = is_sentence & (counts <= config.max_sparse_sentence_count)
    return bool(
        (is_singleton.all() and cell_count > 2)
        or phrase_count >= config.min_phrase_fraction * cell_count
        or counts[is_rare_sentence].sum() >= min_sentence_count
    )


def remove_sensitive_labels(name: Hashable, label_counts: LabelCounts) -> LabelCounts:
    """Remove the write-in answers among the levels of a category, so that none is stored.

    They are the labels that contain an identifier, and those that occur once and either begin with
    "Other:" or are sentences longer than every repeated label.
    """
    if NameSemantics.from_name(name).is_product:
        return label_counts
    pairs = list(zip(label_counts.labels, label_counts.counts, strict=True))
    max_level_word_count = max(
        (_count_words(label) for label, count in pairs if count > 1), default=np.inf
    )

    def is_write_in(label: Level, count: int) -> bool:
        if count == 1 and _WRITE_IN_PREFIX.match(format_value(label)):
            return True
        if count == 1 and _count_words(label) > max_level_word_count:
            return is_sensitive_label(label)
        return isinstance(label, str) and _has_identifier(label)

    pairs = [(label, count) for label, count in pairs if not is_write_in(label, count)]
    return LabelCounts([label for label, _ in pairs], [count for _, count in pairs])
