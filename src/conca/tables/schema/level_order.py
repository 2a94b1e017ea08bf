"""Recognition of levels that have an order: rating scales, ranges and small integers."""

import itertools
import re
from collections.abc import Hashable, Sequence

import numpy as np

from conca.tables.schema.levels import MAX_LOW_CARDINALITY, Level
from conca.tables.schema.value_format import normalize_text
lazy from conca.tables.schema.name_semantics import split_name

MIN_ORDINAL_LEVEL_COUNT = 3

#: Each scale lists its ranks in ascending order, with "|" between the synonyms of a rank.
_SCALES = (
    "never, almost never|very rarely, rarely|seldom, occasionally, sometimes, often|frequently, "
    "very often|usually, almost always, always",
    "never, yearly, quarterly, monthly, weekly, daily",
    "none|no|absent, minimal, mild|slight, moderate, severe, very severe|critical",
    "none, very low|vlow, low, medium|med|mid|middle|moderate|normal|average, high, "
    "very high|vhigh, critical|urgent",
    "very small|tiny|xs, small|s, medium|med|m, large|big|l, very large|xl, xxl",
    "very poor|very bad|terrible, poor|bad, fair|average|ok|okay|neutral, good, very good, "
    "excellent",
    "not at all, a little|slightly, somewhat|moderately, quite a bit|a lot|very|very much, "
    "extremely",
    "much worse, worse, somewhat worse|slightly worse, same|about the same|no change|unchanged, "
    "somewhat better|slightly better, better, much better",
    "beginner|novice, intermediate, advanced, expert",
)
_RANKS_BY_SCALE = [
    {label: rank for rank, labels in enumerate(scale.split(", ")) for label in labels.split("|")}
    for scale in _SCALES
]

_BIPOLAR_LABEL = re.compile(
    r"((?P<strong>strongly|very|extremely|completely|totally) "
    r"|(?P<weak>somewhat|slightly|fairly|rather|mildly) )?"
    r"(?P<negation>dis|un|not )?(agree|satisfied|likely|important|happy|approve|comfortable)"
)
_NEUTRAL_LABEL = re.compile(r"neutral|undecided|neither\b.*")
#: The number before a label, as in "1 - poor". Alone it is no evidence, as codes have one too.
_RANK_PREFIX = re.compile(r"^\d\d? ?[-–=:.)] ?(?=[a-z])")
_ROMAN_NUMERALS = ("i", "ii", "iii", "iv", "v")
_NUMBERED_LABEL = re.compile(
    r"((stage|grade|level|phase|tier) ?)?((?P<numeral>i{1,3}|i?v)|(?<=\D)(?P<digit>\d))"
)
_NUMBER = r"[$€£]?(-?\d{1,15}(?:\.\d+)?)[k%]?"
_RANGE_LABEL = re.compile(
    rf"(?P<below>[<≤]=? ?|under |less than |up to )?(?P<above>[>≥]=? ?|over |more than )?"
    rf"[(\[]?{_NUMBER}(?:(?: ?[-–] ?| to |, ?){_NUMBER})?[)\]]?"
    r"(?P<open>\+| ?(?:or |and )?(?:more|over|older))?( [a-z]+)?"
)

_CODE_NAME = re.compile(
    r"\b(id|code|zip|zipcode|postcode|postal|plz|fips|sku|icd|naics|key|postleitzahl|ean|upc|gtin"
    r"|isbn|barcode|ndc)\b(?! (count|length))"
)
_NOMINAL_NAME = re.compile(
    r"\b(type|kind|category|region|state|country|county|district|city|site|store|shop|branch"
    r"|department|dept|clinic|hospital|center|centre|race|ethnicity|religion|marital|occupation"
    r"|industry|species|brand|colou?r|cluster|product|channel|reason|method)$"
)
#: Short integers under these names can be ratings or amounts, such as years of school.
_ENTITY_NAME = re.compile(
    "item|article|material|part|route|station|warehouse|supplier|vendor|school"
)
_NUMBER_SUFFIX = re.compile(" (no|nr|num|number)$")
_MIN_CODE_MAGNITUDE = 100
_YEARS = range(1800, 2200)


def sort_levels(levels: Sequence[Level]) -> list[int] | None:
    """Return the indices that sort text `levels` by meaning, or None if they have no order."""
    if not MIN_ORDINAL_LEVEL_COUNT <= len(levels) <= MAX_LOW_CARDINALITY:
        return None
    labels = [normalize_text(level).replace("_", " ") for level in levels]
    labels = [_RANK_PREFIX.sub("", label) for label in labels]
    candidates: list[Sequence[float | None]] = [
        [rank_by_label.get(label) for label in labels] for rank_by_label in _RANKS_BY_SCALE
    ]
    candidates += [
        [_rank_bipolar_label(label) for label in labels],
        [_rank_numbered_label(label) for label in labels],
        _rank_ranges(labels),
    ]
    for ranks in candidates:
        if None not in ranks and len(set(ranks)) == len(labels):
            return np.argsort(np.array(ranks)).tolist()
    return None


def _rank_bipolar_label(label: str) -> int | None:
    """Rank a label such as "strongly disagree" from -3 to 3."""
    if _NEUTRAL_LABEL.fullmatch(label):
        return 0
    match = _BIPOLAR_LABEL.fullmatch(label)
    if match is None:
        return None
    intensity = 2
    if match["strong"]:
        intensity = 3
    elif match["weak"]:
        intensity = 1
    return -intensity if match["negation"] else intensity


def _rank_numbered_label(label: str) -> int | None:
    """Rank a label such as "stage iii" or "grade 2" by its number."""
    match = _NUMBERED_LABEL.fullmatch(label)
    if match is None:
        return None
    return int(match["digit"]) if match["digit"] else 1 + _ROMAN_NUMERALS.index(match["numeral"])


def _rank_ranges(labels: Sequence[str]) -> list[float | None]:
    """Rank labels such as "<18", "18-25" and "65+", if they are ranges that do not overlap."""
    intervals = []
    for label in labels:
        match = _RANGE_LABEL.fullmatch(re.sub(r"(?<=\d),(?=\d{3}\b)", "", label))
        if match is None:
            return [None]
        lower = float(match[3])
        upper = lower if match[4] is None else float(match[4])
        is_unbounded_above = match["above"] or match["open"]
        intervals.append(
            (-np.inf if match["below"] else lower, np.inf if is_unbounded_above else upper)
        )
    sorted_intervals = sorted(intervals)
    bounds = [bound for interval in sorted_intervals for bound in interval]
    has_range = any(lower < upper for lower, upper in intervals)
    if not has_range or any(left > right for left, right in itertools.pairwise(bounds)):
        return [None]
    return [sorted_intervals.index(interval) for interval in intervals]


def is_code_name(name: Hashable) -> bool:
    """Test whether the column `name` says that its integers are codes, as in "zip"."""
    return bool(_CODE_NAME.search(split_name(name)))


def is_nominal_name(name: Hashable, *, has_long_values: bool) -> bool:
    """Test whether the whole column `name` is a kind of entity, as "store" and "item_no" are."""
    words, suffix_count = _NUMBER_SUFFIX.subn("", split_name(name))
    if _ENTITY_NAME.fullmatch(words):
        return has_long_values or suffix_count > 0
    return bool(_NOMINAL_NAME.fullmatch(words))


def are_nominal_integers(name: Hashable, values: np.ndarray) -> bool:
    """Test whether a few distinct, sorted integers are codes, as opposed to ranks or amounts."""
    if is_code_name(name) or _NOMINAL_NAME.search(split_name(name)):
        return True
    if np.abs(values).min() < _MIN_CODE_MAGNITUDE:
        return False
    are_years = int(values[0]) in _YEARS and int(values[-1]) in _YEARS
    return not are_years and bool(np.any(values % 5 != 0))
