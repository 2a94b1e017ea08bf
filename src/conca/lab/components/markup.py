"""Generation of HTML and SVG markup. Every value that is not already `Markup` is escaped."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

_MAX_CELL_LENGTH = 120


def render_element(tag_name: str, /, *children: str, **attributes: object) -> Markup:
    """Render one element. The keywords `class_` and `text_anchor` become class and text-anchor."""
    rendered_attributes = (_render_attribute(name, value) for name, value in attributes.items())
    return Markup("<{0}{1}>{2}</{0}>").format(
        tag_name, join_markup(rendered_attributes), join_markup(children)
    )


def _render_attribute(keyword: str, value: object) -> Markup:
    name = keyword.rstrip("_").replace("_", "-")
    if isinstance(value, float):
        value = round(value, 2)
    return Markup(' {}="{}"').format(name, value)


def join_markup(fragments: Iterable[str]) -> Markup:
    """Concatenate `fragments`, escaping those that are plain strings."""
    return Markup().join(fragments)


def render_list(items: Iterable[str]) -> Markup:
    """Render an unordered list."""
    return render_element("ul", *(render_element("li", item) for item in items))


def render_legend(entries: Iterable[tuple[str, str]]) -> Markup:
    """Render a chart's legend, with one item for each (CSS class, label) in `entries`."""
    items = (
        render_element("li", render_element("i", class_=css_class), label)
        for css_class, label in entries
    )
    return render_element("ul", *items, class_="legend")


def render_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    """Render a table in a scrollable container, with long plain-text cells truncated."""
    head = render_element("thead", _render_table_row("th", header))
    body = render_element("tbody", *(_render_table_row("td", row) for row in rows))
    table = render_element("table", head, body)
    return render_element("div", table, class_="scrollable", tabindex=0)


def _render_table_row(cell_tag: str, cells: Iterable[object]) -> Markup:
    contents = (cell if isinstance(cell, Markup) else truncate_text(str(cell)) for cell in cells)
    rendered_cells = (render_element(cell_tag, content) for content in contents)
    return render_element("tr", *rendered_cells)


def render_probability_bars(bars: Sequence[tuple[str, float]]) -> Markup:
    """Render a labeled horizontal bar for each (label, probability) in `bars`."""
    items = (
        render_element(
            "li",
            render_element("span", label),
            render_element("b", format_percent(probability)),
            render_element("i", style=f"--fraction: {probability:.1%}"),
        )
        for label, probability in bars
    )
    return render_element("ul", *items, class_="bars")


def truncate_text(text: str, max_length: int = _MAX_CELL_LENGTH) -> str:
    """Shorten `text` to at most `max_length` characters, including a final ellipsis."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length - 1]}…"


def format_percent(probability: float) -> str:
    """Format `probability` as an integer percentage, without rounding to 0% or 100%."""
    if probability < 0.005:
        return "<1%"
    if probability >= 0.995:
        return ">99%"
    return f"{probability:.0%}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in "1,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_number(value: float, format_spec: str) -> str:
    """Format `value` with a typographic minus sign."""
    return format(value, format_spec).replace("-", "−")
