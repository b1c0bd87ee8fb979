"""Finds the cells of a workbook's sheet whose stored number is not the value that a user sees.

Calamine gives stored values alone: 1234 for the zip code 01234, and 0.45 for 45%. Such cells get
the text that they show. A format that only rounds, groups or adds a currency is not applied.
"""

import operator
import posixpath
import re
import zipfile
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from xml.parsers import expat

from factmesh.errors import Refused

_CHUNK_BYTES = 1 << 20
_OVERLAP_BYTES = 64
_PERCENT_FORMATS = {"9": "0%", "10": "0.00%"}  # ECMA-376 leaves these out of a file.
_EXACT_DIGITS = 15
_TOKEN = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[0-9.]+)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_CODE = re.compile(r"[^0-9]*+(0[0-9]|[0-9]+ *[-/)][ 0-9])")
"""Matches digits that have a leading zero, or are divided as a telephone number's are."""
_REFERENCE = re.compile("([A-Z]+)([0-9]+)")
_WORTH_READING = re.compile(rb"""hidden=["'][1t]|[<:]f[ >/]|v>-?[0-9]{16}""")

_Attributes = dict[str, str]
_Section = tuple[str, ...]


class Displayed:
    """A sheet's cells whose text replaces their value, by row and column from 0."""

    def __init__(self, archive: zipfile.ZipFile, sheet: str, mark: str) -> None:
        self.cells: dict[int, dict[int, str]] = {}
        self.hidden_rows: list[range] = []
        self.hidden_columns: list[range] = []
        self._archive, self._mark = archive, mark
        self._row = self._column = -1
        self._cell: _Attributes = {}
        if "content.xml" in archive.namelist():
            self._read_ods(sheet)
        elif "xl/workbook.xml" in archive.namelist():
            self._read_xlsx(sheet)

    def _parse(
        self,
        name: str,
        start: Callable[[str, _Attributes], None],
        end: Callable[[str, str], None] = lambda _tag, _text: None,
    ) -> None:
        """Read a part, without prefixes. `end` gets the text since the last start of an element."""
        local, texts = cache(lambda name: name.rpartition(":")[2]), list[str]()

        def on_start(tag: str, attributes: _Attributes) -> None:
            texts.clear()
            start(local(tag), {local(key): value for key, value in attributes.items()})

        parser = expat.ParserCreate()
        parser.StartElementHandler = on_start
        parser.EndElementHandler = lambda tag: end(local(tag), "".join(texts))
        parser.CharacterDataHandler = texts.append
        if name in self._archive.namelist():
            with self._archive.open(name) as part:
                parser.ParseFile(part)

    def _elements(self, name: str) -> list[tuple[str, _Attributes]]:
        found: list[tuple[str, _Attributes]] = []
        self._parse(name, lambda tag, attributes: found.append((tag, attributes)))
        return found

    def _read_xlsx(self, sheet: str) -> None:
        book = self._elements("xl/workbook.xml")
        link = next(one["id"] for tag, one in book if tag == "sheet" and one["name"] == sheet)
        links = self._elements("xl/_rels/workbook.xml.rels")
        target = next(one["Target"] for _, one in links if one.get("Id") == link)
        path = posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
        # Programs that cannot calculate store 0 or nothing, and ask for this.
        is_stale = any(one.get("fullCalcOnLoad") in ("1", "true") for _, one in book)
        formats, parts = self._xlsx_formats(), dict[str, str]()

        def start(tag: str, attributes: _Attributes) -> None:
            if tag == "c":
                self._cell, self._column = attributes, self._column + 1
                parts.clear()
                if reference := _REFERENCE.fullmatch(attributes.get("r", "")):
                    self._row, self._column = int(reference[2]) - 1, _column_of(reference[1])
            elif tag == "row":
                self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            if attributes.get("hidden") in ("1", "true"):
                if tag == "row":
                    self.hidden_rows.append(range(self._row, self._row + 1))
                elif tag == "col":
                    first, last = int(attributes["min"]), int(attributes["max"])
                    self.hidden_columns.append(range(first - 1, last))

        def end(tag: str, text: str) -> None:
            if tag != "c":
                parts[tag] = text
            elif self._cell.get("t", "n") == "n":
                value = parts.get("v", "").strip()
                if "f" in parts and (not value or (is_stale and value == "0")):
                    raise Refused(
                        f"Line {self._row + 1}: a formula has no stored result. Open the workbook "
                        "in a spreadsheet program, and save it."
                    )
                if value and (shown := self._shown(value, formats.get(self._cell.get("s", "0")))):
                    self.cells.setdefault(self._row, {})[self._column] = shown

        if formats or self._is_worth_reading(path):
            self._parse(path, start, end)

    def _xlsx_formats(self) -> dict[str, str]:
        """The format of each cell style that may make a code or a percentage, by its number."""
        codes, styles, is_cell_style = dict(_PERCENT_FORMATS), list[str](), False
        for tag, attributes in self._elements("xl/styles.xml"):
            if tag == "numFmt" and not styles:  # Conditional styles come later.
                codes[attributes["numFmtId"]] = attributes["formatCode"]
            elif tag in ("cellXfs", "cellStyleXfs"):
                is_cell_style = tag == "cellXfs"
            elif tag == "xf" and is_cell_style:
                styles.append(codes.get(attributes.get("numFmtId", ""), ""))
        return {
            str(number): code
            for number, code in enumerate(styles)
            if any("%" in one or _is_code(one) for one in _sections(code))
        }

    def _is_worth_reading(self, path: str) -> bool:
        """Whether a sheet may have a formula, a long number or something hidden."""
        if path not in self._archive.namelist():
            return False
        with self._archive.open(path) as part:
            data = b""
            while chunk := part.read(_CHUNK_BYTES):
                if _WORTH_READING.search(data := data[-_OVERLAP_BYTES:] + chunk):
                    return True
        return False

    def _shown(self, value: str, code: str | None) -> str | None:
        if code:
            section = _section_for(number := Decimal(value), code)
            if "%" in section:
                return self._percentage(value)
            if _is_code(section) and number >= 0 and number == int(number):
                return _filled(section, str(int(number)))
        return value if len(value) > _EXACT_DIGITS and value.lstrip("-").isdigit() else None

    def _percentage(self, value: str) -> str:
        hundredths = Decimal(repr(float(value))).scaleb(2).normalize()
        return f"{hundredths:f}%".replace(".", self._mark)

    def _read_ods(self, sheet: str) -> None:
        rows = columns = range(0)
        declared, is_sheet, shown = range(0), False, ""

        def following(last: range, attributes: _Attributes, kind: str) -> range:
            return range(last.stop, last.stop + int(attributes.get(f"number-{kind}-repeated", 1)))

        def start(tag: str, attributes: _Attributes) -> None:
            nonlocal rows, columns, declared, is_sheet, shown
            is_sheet = attributes.get("name") == sheet if tag == "table" else is_sheet
            is_hidden = attributes.get("visibility", "visible") != "visible"
            if is_sheet and tag == "table-row":
                rows, columns = following(rows, attributes, "rows"), range(0)
                self.hidden_rows += [rows] * is_hidden
            elif is_sheet and tag == "table-column":
                declared = following(declared, attributes, "columns")
                self.hidden_columns += [declared] * is_hidden
            elif is_sheet and tag in ("table-cell", "covered-table-cell"):
                columns, shown = following(columns, attributes, "columns"), ""
                self._cell = attributes

        def end(tag: str, text: str) -> None:
            nonlocal shown
            if tag == "p":
                shown = text.strip()
            elif is_sheet and tag == "table-cell" and (found := self._ods_shown(shown)):
                for row in rows:
                    self.cells.setdefault(row, {}).update(dict.fromkeys(columns, found))

        self._parse("content.xml", start, end)

    def _ods_shown(self, text: str) -> str | None:
        kind, value = self._cell.get("value-type"), self._cell.get("value", "")
        if kind == "percentage":
            return self._percentage(value)
        if kind != "float":
            return None
        has_same_digits = re.sub("[^0-9]", "", text).lstrip("0") == value.lstrip("0")
        return text if has_same_digits and _CODE.match(text) else self._shown(value, None)


@cache
def _column_of(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**n for n, letter in enumerate(reversed(letters))) - 1


@cache
def _sections(code: str) -> list[_Section]:
    """Split a number format into its sections, and those into tokens."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return list(map(tuple, sections))


def _section_for(number: Decimal, code: str) -> _Section:
    """The first section whose condition a number meets, or that has no condition."""
    for section in _sections(code):
        condition = next(filter(None, map(_CONDITION.fullmatch, section)), None)
        if not condition or _COMPARISONS[condition[1]](number, Decimal(condition[2])):
            return section
    return ()


@cache
def _is_code(section: _Section) -> bool:
    """Whether a format pads or divides a whole number, as 00000 and 000-00-0000 do."""
    is_quantity = any(one in ".,/?@" or one.isalpha() for one in section)
    return not is_quantity and any(_CODE.match(_filled(section, "1" * n)) for n in range(1, 21))


def _filled(section: _Section, digits: str) -> str:
    """Write digits into a format's placeholders from the right. The first takes all the rest."""
    places = [n for n, token in enumerate(section) if token in ("0", "#")]
    texts = [
        "" if token[0] in "[_*" else token[1:] if token[0] == "\\" else token.strip('"')
        for token in section
    ]
    for place in reversed(places):
        taken = digits if place == places[0] else digits[-1:]
        texts[place], digits = taken or section[place].strip("#"), digits[:-1]
    return "".join(texts).strip()
