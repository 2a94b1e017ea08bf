"""The parts of an xlsx archive, of which only the edited ones are serialized again.

Libraries that load a whole workbook and save it drop the cached results of formulas, round numbers
to 16 digits and omit the parts that they do not model. Copying the other parts loses nothing.
"""

import copy
import functools
import io
import posixpath
import zipfile

lazy from lxml import etree

from conca.tables.formats.sheet_values import NumberFormat

_SUFFIX_BY_CONTENT_TYPE = {
    b"spreadsheetml.sheet.main+xml": ".xlsx",
    b"sheet.macroEnabled.main+xml": ".xlsm",
}
#: Options of lxml for a user's file, whose entities must not read other files.
PARSER_OPTIONS = {"resolve_entities": False, "huge_tree": True}


def detect_package_suffix(content: bytes) -> str | None:
    """Return ".xlsx" or ".xlsm" for such a workbook, and None for one that cannot be edited."""
    try:
        content_types = zipfile.ZipFile(io.BytesIO(content)).read("[Content_Types].xml")
    except zipfile.BadZipFile, KeyError:
        return None
    matches = (suffix for key, suffix in _SUFFIX_BY_CONTENT_TYPE.items() if key in content_types)
    return next(matches, None)


def create_child(parent: etree._Element, local_name: str) -> etree._Element:
    """Append an element in the namespace of `parent`, which differs in strict workbooks."""
    return etree.SubElement(parent, _qualify_name(local_name, parent.tag))


@functools.cache
def _qualify_name(local_name: str, parent_tag: str) -> etree.QName:
    return etree.QName(etree.QName(parent_tag).namespace, local_name)


def serialize_xml(root: etree._Element) -> bytes:
    """Return the XML document of `root`."""
    return etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)


class XlsxPackage:
    """An xlsx archive with replaced parts."""

    def __init__(self, content: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        # Part names are case-insensitive.
        self._member_names = {name.lower(): name for name in self._archive.namelist()}
        self._replaced_parts: dict[str, bytes] = {}
        self._workbook_name = self._find_related_parts("", "Type")["officeDocument"]
        self._workbook = self._parse_part(self._workbook_name)
        self._styles_name = self._find_related_parts(self._workbook_name, "Type").get("styles")
        self._styles = self._parse_part(self._styles_name) if self._styles_name else None
        self._derived_styles: dict[tuple[int, int], int] = {}

    @property
    def is_signed(self) -> bool:
        """Whether the workbook has a digital signature, which any edit invalidates."""
        return any(name.startswith("_xmlsignatures/") for name in self._member_names)

    @property
    def has_styles(self) -> bool:
        """Whether the workbook has a cell style from which `derive_style` can derive others."""
        styles = self._find_cell_styles()
        return styles is not None and len(styles) > 0

    @property
    def uses_1904_dates(self) -> bool:
        """Whether dates count the days from 1904, and not from 1900."""
        properties = self._workbook.find("{*}workbookPr")
        return properties is not None and properties.get("date1904") in ("1", "true")

    def find_sheet_part(self, sheet_name: str) -> str:
        """Return the name of the part that contains the cells of `sheet_name`."""
        sheets = {sheet.get("name"): sheet for sheet in self._workbook.iterfind("*/{*}sheet")}
        attributes = {
            etree.QName(key).localname: value for key, value in sheets[sheet_name].items()
        }
        return self._find_related_parts(self._workbook_name, "Id")[attributes["id"]]

    def open_part(self, name: str) -> io.BufferedIOBase:
        """Open the original content of the part `name`."""
        return self._archive.open(self._member_names[name])  # type: ignore[return-value]

    def replace_part(self, name: str, content: bytes) -> None:
        """Set the content of the existing part `name`."""
        self._replaced_parts[name] = content

    def get_number_format(self, style_index: int) -> int:
        """Return the identifier of the number format of the cell style `style_index`."""
        styles = self._find_cell_styles()
        if styles is None or style_index >= len(styles):
            return NumberFormat.GENERAL
        return int(styles[style_index].get("numFmtId", NumberFormat.GENERAL))

    def derive_style(self, style_index: int, number_format: int) -> int:
        """Return a style that equals `style_index` but has `number_format`, adding it if needed."""
        key = (style_index, number_format)
        if key not in self._derived_styles:
            styles = self._find_cell_styles()
            if styles is None or style_index >= len(styles):
                return style_index
            self._derived_styles[key] = style_index
            if self.get_number_format(style_index) != number_format:
                style = copy.deepcopy(styles[style_index])
                style.attrib.update({"numFmtId": f"{number_format:d}", "applyNumberFormat": "1"})
                self._derived_styles[key] = len(styles)
                styles.append(style)
                styles.set("count", str(len(styles)))
        return self._derived_styles[key]

    def request_recalculation(self) -> None:
        """Make applications recalculate all formulas on opening, since their inputs changed."""
        settings = self._workbook.find("{*}calcPr")
        if settings is not None:  # without this element, they always do
            settings.set("fullCalcOnLoad", "1")
            self.replace_part(self._workbook_name, serialize_xml(self._workbook))

    def serialize(self) -> bytes:
        """Return the archive with the replaced parts and the added styles."""
        has_added_styles = any(key[0] != index for key, index in self._derived_styles.items())
        if has_added_styles and self._styles_name:
            self.replace_part(self._styles_name, serialize_xml(self._styles))
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for member in self._archive.infolist():
                content = self._replaced_parts.get(member.filename.lower())
                archive.writestr(
                    zipfile.ZipInfo(member.filename, member.date_time),
                    self._archive.read(member) if content is None else content,
                    zipfile.ZIP_DEFLATED,
                )
        return output.getvalue()

    def _find_cell_styles(self) -> etree._Element | None:
        return None if self._styles is None else self._styles.find("{*}cellXfs")

    def _parse_part(self, name: str) -> etree._Element:
        with self.open_part(name) as file:
            return etree.parse(
                file, etree.XMLParser(remove_comments=True, **PARSER_OPTIONS)
            ).getroot()

    def _find_related_parts(self, part_name: str, key_attribute: str) -> dict[str, str]:
        """Map the "Id", or the last word of the "Type", of each relationship to its target part."""
        directory, file_name = posixpath.split(part_name)
        relationships = self._parse_part(posixpath.join(directory, "_rels", f"{file_name}.rels"))
        targets = {}
        for relationship in relationships:
            target = posixpath.normpath(posixpath.join("/", directory, relationship.get("Target")))
            targets[relationship.get(key_attribute).rpartition("/")[2]] = target[1:].lower()
        return targets
