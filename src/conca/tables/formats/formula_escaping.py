"""Escaping of CSV cells that a spreadsheet application would evaluate as formulas."""

import pyarrow as pa
import pyarrow.compute as pc

from conca.tables.schema.value_format import join_texts

# The characters of `str.isspace`. In RE2, \s matches only five of them.
_WHITESPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
# Leading apostrophes are part of the pattern, so that escaping is reversible for every text.
_FORMULA = rf"'*{_WHITESPACE}*(?:[=@]|[-+](?s:.*)[(|])"
# Every match of `_FORMULA` contains one of these.
_FORMULA_BYTES = b"=@(|"


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each of `texts` that a spreadsheet application would evaluate."""
    content = join_texts(texts)
    if not any(byte in content for byte in _FORMULA_BYTES):
        return texts
    return pc.replace_substring_regex(texts, f"^{_FORMULA}", r"'\0")


def unescape_formulas(texts: pa.Array) -> pa.Array:
    """Remove the apostrophe that `escape_formulas` adds from each of `texts`."""
    is_escaped = pc.match_substring_regex(texts, f"^'{_FORMULA}")
    return pc.if_else(is_escaped, pc.utf8_slice_codeunits(texts, 1), texts)
