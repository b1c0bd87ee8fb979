"""The literals whose value SQL can work with exactly, and the order of all terms.

Such a literal has a kind and a number, which is a DOUBLE. Two numbers of comparable kinds compare
as their literals do: no two decimals of 15 digits share a double, and a time is whole microseconds.
Any other literal has no number, and is left to the evaluator.
"""

import re
from decimal import Context, Decimal

from factmesh.assertion.quads import XSD
from factmesh.sparql import operators
from factmesh.sparql import values as v
from factmesh.sparql.sql.statement import NULL, Term, unpack

INTEGER, DECIMAL, DOUBLE, INSTANT, LOCAL_TIME, DATE = range(1, 7)
LARGEST_INTEGER = 10**15

_DAY = r"(1[7-9]|2[01])\d\d-\d\d-\d\d"
_CLOCK = r"T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
_FORMS = {
    INTEGER: (v.INTEGER, r"[+-]?\d{1,15}"),
    DECIMAL: (v.DECIMAL, r"[+-]?(\d{1,15}|\d{1,6}\.\d{1,9}|\d{1,11}\.\d{1,4})"),
    DOUBLE: (v.DOUBLE, r"[+-]?\d{1,99}(\.\d*)?([eE][+-]?\d\d?)?"),
    INSTANT: (v.DATE_TIME, rf"{_DAY}{_CLOCK}(Z|[+-](0\d|1[0-3]):[0-5]\d)"),
    LOCAL_TIME: (v.DATE_TIME, _DAY + _CLOCK),
    DATE: (v.DATE, _DAY),
}
_EPOCH = v.midnight(1970, 1, 1)
_RANKS = {kind: 5 + at for at, kind in enumerate(sorted((*v.MOMENTS, v.DURATION, v.BOOLEAN)))}
_NUMBER_RANK, _LITERAL_RANK = 3, 20
_TIE_DIGITS = 100


def lexical(text: str) -> str:
    """SQL for the text of a literal that has no escapes."""
    return f"string_split({text}, '\"')[2]"


def kind_of(text: str) -> str:
    """SQL for the kind of a term."""
    cases = (
        f"WHEN suffix({text}, '\"^^<{XSD}{name}>') "
        f"AND regexp_matches({text}, '^\"{form}\"') THEN {kind}"
        for kind, (name, form) in _FORMS.items()
    )
    return f"(CASE {' '.join(cases)} END)::UTINYINT"


def number_of(text: str, kind: str) -> str:
    """SQL for the number of a term of that kind."""
    form = lexical(text)

    def time(cut: int) -> str:
        return f"epoch_us(TRY_CAST({f'{form}[:{-cut - 1}]' if cut else form} AS TIMESTAMP))"

    offset = f"({form}[-6:-6] || '6e7')::DOUBLE * (60 * {form}[-5:-4]::INT + {form}[-2:]::INT)"
    return f"""CASE WHEN {kind} <= {DOUBLE} THEN {form}::DOUBLE
        WHEN {kind} > {INSTANT} THEN {time(0)}
        WHEN {kind} = {INSTANT} THEN if(suffix({form}, 'Z'), {time(1)}, {time(6)} - {offset}) END"""


def constant(term: str) -> tuple[int, float] | None:
    """The kind and the number of a term that has them."""
    name, data = v.value(term)
    for kind, (datatype, form) in _FORMS.items():
        if name == datatype and re.fullmatch(f'"{form}"{re.escape(v.suffix_of(name))}', term):
            return kind, float(data if kind <= DOUBLE else _microseconds(data.instant))
    return None


def _microseconds(instant: v.Exact) -> v.Exact:
    return (instant - _EPOCH) * 10**6


def order_of(term: Term) -> str:
    """SQL for a struct that sorts as `sort_key` does. It needs that function, under its name."""
    text = term.text

    def key(rank: object, number: str, tie: str) -> str:
        return f"{{rank: {rank}::INTEGER, number: {number}::DOUBLE, tie: {tie}}}"

    ranks = [_NUMBER_RANK] * DOUBLE + [_RANKS[v.DATE_TIME]] * 2 + [_RANKS[v.DATE]]
    rank = f"({ranks}[{term.kind}])"
    typed = f"WHEN {term.number} IS NOT NULL THEN {key(rank, f'({term.number})', repr('1'))}"
    return f"""CASE {typed if term.number != NULL else ""}
        WHEN {text} IS NULL THEN {key(0, "0", "''")}
        WHEN prefix({text}, '<') THEN {key(2, "0", f"{text}[2:-2]")}
        WHEN suffix({text}, '"') AND NOT contains({text}, '\\')
            THEN {key(_LITERAL_RANK, "0", f"{lexical(text)} || chr(0)")}
        ELSE sort_key({term.argument}) END"""


def sort_key(argument: str) -> dict[str, object]:
    """The evaluator's order of terms, as a rank, a number, and a text that breaks ties."""
    rank, *rest = operators.sort_key(unpack(argument))
    number, tie = 0.0, ""
    if rank == _NUMBER_RANK:
        number, tie = _sortable(*rest)
    elif rank == _RANKS[v.BOOLEAN]:  # The evaluator gives times and durations this rank too.
        rank = _RANKS[rest[0]]
        number, tie = _sortable(*operators.split_number(_microseconds(rest[1])))
    elif rest:
        rank, tie = rank if len(rest) == 1 else _LITERAL_RANK, "\0".join(rest)
    return {"rank": rank, "number": number, "tie": tie}


def _sortable(near: float, rest: v.Exact | float) -> tuple[float, str]:
    """The parts from `split_number`, with a text that sorts as the remainder does."""
    if not rest:
        return near + 0.0, "1"
    if isinstance(rest, float):  # It is infinite.
        return near, "3" if rest > 0 else ""
    size = Context(_TIE_DIGITS).divide(Decimal(abs(rest.numerator)), Decimal(rest.denominator))
    digits = "".join(map(str, size.as_tuple().digits)).ljust(_TIE_DIGITS, "0")
    text = f"{size.adjusted() + 10**9:010}{digits}"
    return near, f"2{text}" if rest > 0 else f"0{10 ** len(text) - int(text):0{len(text)}}"
