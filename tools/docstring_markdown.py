"""Conversion of NumPy-style docstrings to Markdown."""

import inspect
import re
import textwrap
from typing import NamedTuple

SECTION_HEADER_PATTERN = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
INLINE_CODE_PATTERN = re.compile(r"(``.+?``|`[^`]+`)")
LIST_ITEM_PATTERN = re.compile(r"\n(?= *[-*] )")
# An unindented line starts a new entry of a section.
ENTRY_START_PATTERN = re.compile(r"\n+(?=\S)")
# A line that ends a sentence, followed by a capitalized word, or an empty line.
REFERENCE_END_PATTERN = re.compile(r"\n\n|(?<=\.)\n(?=[A-Z][^\n]*\b\d{4}\b)")

#: Sections whose entries are "name : type", or only a name.
NAMED_ENTRY_SECTIONS = {"Parameters", "Other Parameters", "Attributes", "See Also"}
#: Sections whose entries are "name : type", or only a type.
TYPED_ENTRY_SECTIONS = {"Returns", "Yields", "Raises", "Warns"}


class Entry(NamedTuple):
    """One parameter, attribute, return value or exception. Any field may be empty."""

    names: list[str]
    type_description: str
    description: str


def split_sections(docstring):
    """Return {title: text}. The text before the first section has the title ""."""
    introduction, *titles_and_texts = SECTION_HEADER_PATTERN.split(inspect.cleandoc(docstring))
    sections = {"": introduction}
    sections.update(zip(titles_and_texts[::2], titles_and_texts[1::2], strict=True))
    return {title: text.strip("\n") for title, text in sections.items() if text.strip()}


def parse_entry(text, *, is_name_required):
    """Parse a header line with its indented description, or return None for a line of prose."""
    header, _, description = text.partition("\n")
    description = textwrap.dedent(description)
    names, separator, type_description = header.partition(" : ")
    if not separator and not is_name_required:
        return Entry([], header, description)
    name_list = [name.strip() for name in names.split(",")]
    if all(re.fullmatch(r"\*{0,2}[\w.]+", name) for name in name_list):
        return Entry(name_list, type_description, description)
    return None


def find_attribute_names(docstring):
    """Return the names that the Attributes section of `docstring` describes."""
    texts = ENTRY_START_PATTERN.split(split_sections(docstring).get("Attributes", ""))
    entries = (parse_entry(text, is_name_required=True) for text in texts)
    return {name for entry in entries if entry is not None for name in entry.names}


def render_inline(text):
    """Join the lines of `text`, and escape Markdown's special characters outside inline code."""
    fragments = INLINE_CODE_PATTERN.split(" ".join(text.split()))
    fragments[::2] = [re.sub(r"([_*<])", r"\\\1", fragment) for fragment in fragments[::2]]
    return "".join(fragments)


def render_paragraph(paragraph):
    """Render prose, a list, or an indented block or doctest, which becomes a code fence."""
    if re.match(r"\s*[-*] ", paragraph):
        items = LIST_ITEM_PATTERN.split(paragraph)
        return "\n".join(f"- {render_inline(item.strip()[2:])}" for item in items)
    if paragraph.startswith((" ", ">>>")):
        return f"```text\n{textwrap.dedent(paragraph)}\n```"
    return render_inline(re.sub(r"::$", ":", paragraph))


def render_prose(text):
    return "\n\n".join(render_paragraph(paragraph) for paragraph in re.split(r"\n{2,}", text))


def render_entry(entry):
    """Render a list item of the form "- `name` (type): description"."""
    label = render_inline(entry.type_description)
    if entry.names:
        names = ", ".join(f"`{name}`" for name in entry.names)
        label = f"{names} ({label})" if label else names
    introduction, *items = LIST_ITEM_PATTERN.split(f"\n{entry.description}")
    description = render_inline(introduction)
    lines = [f"- {label}: {description}" if description else f"- {label}"]
    lines += [f"  - {render_inline(item.split(maxsplit=1)[1])}" for item in items]
    return "\n".join(lines)


def render_entry_section(text, *, is_name_required):
    """Render the entries as a list, followed by any unindented prose among them."""
    items = []
    prose_lines = []
    for entry_text in ENTRY_START_PATTERN.split(text):
        entry = parse_entry(entry_text, is_name_required=is_name_required)
        if entry is None:
            prose_lines.append(entry_text)
        else:
            items.append(render_entry(entry))
    return "\n\n".join(filter(None, ["\n".join(items), render_inline(" ".join(prose_lines))]))


def render_section(title, text):
    if title in NAMED_ENTRY_SECTIONS | TYPED_ENTRY_SECTIONS:
        body = render_entry_section(text, is_name_required=title in NAMED_ENTRY_SECTIONS)
    elif title == "References":
        references = REFERENCE_END_PATTERN.split(text)
        body = "\n".join(f"- {render_inline(reference)}" for reference in references)
    else:
        body = render_prose(text)
    return f"**{title}**\n\n{body}" if title else body


def render_docstring(docstring):
    """Render a NumPy-style docstring as Markdown, with each section under a bold title."""
    sections = split_sections(docstring)
    return "\n\n".join(render_section(title, text) for title, text in sections.items())
