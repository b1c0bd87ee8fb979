"""Numbers as people write them: either decimal mark, groups of digits and accountants' signs."""

import re
from typing import NamedTuple

_ACCOUNTING_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_NARROW = str.maketrans("０１２３４５６７８９．，＋－−", "0123456789.,+--")
_SPACES = " \u00a0\u202f\u2009'’"
_WITH_UNIT = re.compile(
    r"(-?)([$€£¥]) ?(.{1,40})|(.{0,40}[0-9])"
    r"(\s?(?:[%‰$€£¥]|°[CF]?|[kcmµ]?[mglVW]|hPa|pp[mb])|\s[^\W\d][^\s0-9]{0,7})"
)
_SIGNS = "$\u00a2-\u00a5\u058f\u09f3\u0e3f\u17db\u20a0-\u20c0"
_LETTER = r"[^\W\d_]"
_WITH_WORDS = re.compile(
    rf"([+-]?)(?:{_LETTER}{{0,3}}[{_SIGNS}] ?|[A-Z]{{3}}|{_LETTER}{{1,12}}\.?\s)?"
    rf"([+-]?[.,]?[0-9](?:[0-9.,{_SPACES}]{{0,60}}[0-9])?)"
    r"(?![kKMB]$|[bm]n$)"  # 5k is not 5.
    rf"(?:\s?(?:{_LETTER}|[%‰°{_SIGNS}])\D{{0,24}})?"
)


def _form(mark: str, groupers: str) -> re.Pattern[str]:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{groupers}][0-9]{{3}})+"
    return re.compile(
        rf"([+-]?)(?=[{mark}]?[0-9])({whole})?(?:[{mark}]([0-9]+))?([eE][+-]?[0-9]{{1,3}})?"
    )


_FORMS = {".": _form(".", f",{_SPACES}"), ",": _form(",", f".{_SPACES}")}


class Number(NamedTuple):
    """The parts of a number, with every digit that was written."""

    sign: str
    whole: str
    fraction: str
    exponent: str

    def __str__(self) -> str:
        return f"{self.sign}{self.whole}{self.fraction and '.'}{self.fraction}{self.exponent}"

    @property
    def is_padded(self) -> bool:
        return len(self.whole) > 1 and self.whole[0] == "0"


def read_number(cell: str, mark: str) -> Number | None:
    """Read a cell with this decimal mark. Returns None if the cell is not a number."""
    if not (match := _FORMS[mark].fullmatch(_signed(cell.strip()))):
        return None
    sign, whole, fraction, exponent = match.groups("")
    digits = whole if whole.isdigit() else re.sub(r"\D", "", whole) or "0"
    return Number(sign.strip("+"), digits, fraction, exponent)


def is_number(cell: str) -> bool:
    return any(read_number(cell, mark) for mark in _FORMS)


def is_accounting(cell: str) -> bool:
    return bool(_ACCOUNTING_NEGATIVE.fullmatch(cell))


def narrow(cell: str) -> str:
    """Replace full-width digits and typeset signs by ASCII."""
    return cell if cell.isascii() else cell.translate(_NARROW)


def _signed(cell: str) -> str:
    cell = narrow(cell)
    return f"-{match[1] or match[2]}" if (match := _ACCOUNTING_NEGATIVE.fullmatch(cell)) else cell


def split_unit(cell: str) -> tuple[str, str] | None:
    """The number and the unit or currency of a cell such as 45%, 3 mm or $1.50."""
    if not (match := _WITH_UNIT.fullmatch(cell)):
        return None
    sign, currency, amount, number, unit = match.groups("")
    bare = sign + amount + number
    return (bare, currency + unit.strip()) if is_number(bare) else None


def without_words(cell: str) -> str:
    """The number in a cell such as EUR 95, (R$ 5) or 12 km/h. Any other cell is returned whole."""
    match = _WITH_WORDS.fullmatch(_signed(cell))
    return match[1] + match[2] if match else cell
