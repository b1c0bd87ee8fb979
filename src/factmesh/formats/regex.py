"""XPath's regular expressions, translated for Python's engine.

Lookaround and inline flags work too. `\\w` is a letter, a mark, a digit or an underscore, as in
other SPARQL engines. Patterns on which Python could take exponential time run on Oxigraph's engine.
A match that could still be slow can be handed to another process: see `isolation`.
"""

import math
import re
import sys
import unicodedata
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import pyoxigraph as ox

_FLAGS = {"i": re.IGNORECASE, "s": re.DOTALL, "m": re.MULTILINE, "x": 0, "q": 0}
_INLINE_FLAGS = re.compile(r"\(\?[ismx]*(?:-[ismx]+)?[:)]")
_TOKEN = re.compile(
    r"\\[pPxu]\{[^}]*\}|\\[pP][A-Z]|\\.|\[:\^?[a-z]+:\]|(?:-|&&)?\[(?!:\^?[a-z]+:\])\^?|\(\?<(?=\w)|"
    rf"{_INLINE_FLAGS.pattern}|.",
    re.DOTALL,
)
_NAME_START = (
    r":A-Z_a-z\xC0-\xD6\xD8-\xF6\xF8-\u02FF\u0370-\u037D\u037F-\u1FFF\u200C\u200D\u2070-\u218F"
    r"\u2C00-\u2FEF\u3001-\uD7FF\uF900-\uFDCF\uFDF0-\uFFFD\U00010000-\U000EFFFF"
)
_SETS = {
    "i": _NAME_START,
    "c": _NAME_START + r"\-.0-9\xB7\u0300-\u036F\u203F\u2040",
    "p{IsBasicLatin}": r"\x00-\x7F",
    "p{IsLatin-1Supplement}": r"\x80-\xFF",
}
_OPENINGS = ("[", "[^")
_OUTSIDE_CLASSES = {"\\z": r"\Z", "(?<": "(?P<"}
_NESTED_REPETITION = re.compile(r"[*+?|}].*\)[*+{]", re.DOTALL)
_SHORT_TEXT = 10  # Backtracking is cheap on so few characters.
_ESCAPES_AND_GROUPS = re.compile(r"\\.|\(\?", re.DOTALL)
_MOST_STEPS = 1e8

isolation: ContextVar[Callable[..., Any] | None] = ContextVar("isolation", default=None)
"""If set, it is given the function and arguments of each match that could be slow, to run them."""


@lru_cache(256)
def compiled(pattern: str, flags: str = "") -> re.Pattern[str]:
    """Compile an XPath regex. Raises ValueError, with the cause, for a bad pattern or flag."""
    if unknown := set(flags) - set(_FLAGS):
        raise ValueError(f"there is no flag {min(unknown)}")
    if "q" in flags:
        return re.compile(re.escape(pattern), re.IGNORECASE if "i" in flags else 0)
    try:
        return re.compile(_translated(pattern, set(flags)), sum(_FLAGS[f] for f in set(flags)))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(getattr(error, "msg", "it is too large")) from None


def _translated(pattern: str, flags: set[str]) -> str:
    """Python's form of a pattern. `a(?i)b|c` becomes `a(?i:b)|(?i:c)`."""
    tokens, parts = _TOKEN.findall(pattern)[::-1], []
    switches: list[str] = []  # The openings that stand for the current group's inline flags.
    outer: list[tuple[set[str], list[str]]] = []
    while tokens:
        token = tokens.pop()
        if (opening := token.lstrip("-&")) in _OPENINGS:
            parts += [token.removesuffix(opening), _character_class(opening, tokens)]
        elif token == r"\W":
            parts.append(f"[^{_word()}]")
        elif token[0] == "\\" and (members := _members(token)):
            parts.append(f"[{members}]")
        elif token[0] == "(":
            if token[-1] != ")":
                outer.append((flags, switches))
                switches = []
            if _INLINE_FLAGS.fullmatch(token):
                on, _, off = token[2:-1].partition("-")
                flags = (flags | set(on)) - set(off)
                opening = f"(?{on}-{off}:".replace("x", "").replace("-:", ":")
                switches += [opening] * (token[-1] == ")")
            parts.append(_OUTSIDE_CLASSES.get(opening, opening))
        elif token == "|":
            parts += [")" * len(switches), "|", *switches]
        elif token == ")":
            if not outer:
                raise ValueError("a ) has no (")
            parts.append(")" * (len(switches) + 1))
            flags, switches = outer.pop()
        elif token == "$" and "m" not in flags:
            parts.append(r"\Z")  # Python's $ also matches before a last line break.
        elif token == "." and "s" not in flags:
            parts.append(r"[^\n\r]")
        elif not ("x" in flags and token in " \t\n\r"):
            parts.append(_OUTSIDE_CLASSES.get(token, token))
    return "".join(parts) + ")" * len(switches)


def _character_class(opening: str, tokens: list[str]) -> str:
    """Translate the next class. `[a-z-[b]]` subtracts, and `[a-z&&[b]]` intersects."""
    members, condition = "", ""
    nested: list[str] = []
    while tokens:
        token = tokens.pop()
        if token == "]" and nested:
            union = "|".join([f"[{members}]", *nested] if members else nested)
            return f"(?:{condition}(?{'=' if opening == '[' else '!'}{union})(?s:.))"
        if token == "]" and members:
            return f"(?:{condition}{opening}{members}])"
        if token[0] in "-&" and (inner := token.lstrip("-&")) in _OPENINGS:
            condition += f"(?{'!' if token[0] == '-' else '='}{_character_class(inner, tokens)})"
        elif token in _OPENINGS:
            nested.append(_character_class(token, tokens))
        elif token == r"\W":
            nested.append(f"[^{_word()}]")
        elif token[0] in "[]&~|^" and token[1:2] != ":":
            members += re.escape(token)
        else:
            members += _members(token) or ("\\-" if token == members[-1:] == "-" else token)
    raise ValueError("a [ is not closed")


def _members(token: str) -> str | None:
    """The contents of a character class for a regex escape that Python lacks, or None."""
    if token.startswith(("\\x{", "\\u{")):
        return f"\\U{int(token[3:-1], 16):08x}"
    if token == r"\w":
        return _word()
    name = token[1:2].lower() + token[2:]
    if token[0] == "\\" and name in _SETS:
        return _SETS[name] if token[1].islower() else _listed(f"[^{_SETS[name]}]")
    return _listed(f"[{token}]") if token.startswith(("\\p", "\\P", "[:")) else None


@lru_cache(64)
def _listed(rust_class: str) -> str:
    """Python has no tables of Unicode's properties, so Oxigraph's engine lists the characters."""
    everything = "".join(map(chr, [*range(0xD800), *range(0xE000, sys.maxunicode + 1)]))
    rows = ox.Store().query(
        f'SELECT (REPLACE(<urn:all>(), {ox.Literal(f"[^{rust_class}]+")}, "") AS ?kept) {{}}',
        custom_functions={ox.NamedNode("urn:all"): lambda: ox.Literal(everything)},
    )
    assert isinstance(rows, ox.QuerySolutions)
    if (kept := next(rows)[0]) is None:
        raise ValueError(f"{rust_class[1:-1]} names no Unicode category or script")
    return _ranges(set(map(ord, kept.value)))


@cache
def _word() -> str:
    """Python's `\\w` lacks the combining marks, without which many scripts write no word."""
    planes = (*range(0x20000), *range(0xE0000, 0xE1000))
    return _ranges({code for code in planes if unicodedata.category(chr(code))[0] == "M"}) + r"\w"


def _ranges(codes: set[int]) -> str:
    firsts, lasts = (sorted(item for item in codes if item + step not in codes) for step in (-1, 1))
    return "".join(f"\\U{a:08x}-\\U{b:08x}" for a, b in zip(firsts, lasts, strict=True))


def _in_linear_time(function: str, text: str, regex: re.Pattern[str], *template: str) -> str | None:
    """Run REGEX or REPLACE in Oxigraph. None if Python is safe, or alone reads the pattern."""
    if len(text) <= _SHORT_TEXT or not _NESTED_REPETITION.search(regex.pattern):
        return None
    pattern = re.sub(r"\\.", lambda match: r"\z" if match[0] == r"\Z" else match[0], regex.pattern)
    flags = "".join(name for name, flag in _FLAGS.items() if regex.flags & flag)
    arguments = ", ".join(str(ox.Literal(part)) for part in (text, pattern, *template, flags))
    rows = ox.Store().query(f"SELECT ({function}({arguments}) AS ?result) {{}}")
    assert isinstance(rows, ox.QuerySolutions)
    return None if (result := next(rows)[0]) is None else str(result.value)


@lru_cache(256)
def _longest_quick_text(pattern: str) -> float:
    """The length of text up to which even the worst backtracking takes few steps."""
    if r"\w" in pattern:
        pattern = pattern.replace(_word(), r"\w")
    if _NESTED_REPETITION.search(pattern):
        return -1
    bare = _ESCAPES_AND_GROUPS.sub("", pattern)
    loops, choices = sum(map(bare.count, "*+{")), sum(map(bare.count, "?|"))
    allowed = math.log2(_MOST_STEPS / (len(pattern) + 1)) - choices
    return 2 ** (allowed / (loops + 1)) - 1


def _run(function: Callable[..., Any], text: str, regex: re.Pattern[str], *rest: str) -> Any:
    if (elsewhere := isolation.get()) and len(text) > _longest_quick_text(regex.pattern):
        return elsewhere(function, text, regex, *rest)
    return function(text, regex, *rest)


def matches(text: str, regex: re.Pattern[str]) -> bool:
    """XPath's fn:matches, for a result of `compiled`."""
    return bool(_run(_matches, text, regex))


def _matches(text: str, regex: re.Pattern[str]) -> bool:
    answer = _in_linear_time("REGEX", text, regex)
    return bool(regex.search(text)) if answer is None else answer == "true"


def replace(text: str, pattern: str, replacement: str, flags: str) -> str:
    """XPath's fn:replace, where `$1T` is group 1 and a T. Raises ValueError.

    As in Oxigraph, an empty match is replaced too, unless it directly follows another match.
    """
    regex = compiled(pattern, flags)

    def python_form(match: re.Match[str]) -> str:
        if not (digits := match[2]):
            if not match[1]:
                raise ValueError(r"write \$ for a dollar and \\ for a backslash")
            return "$" if match[1] == "$" else r"\\"
        used = len(digits)
        while int(digits[:used]) > max(9, regex.groups):
            used -= 1
        group = int(digits[:used])
        return (f"\\g<{group}>" if group <= regex.groups else "") + digits[used:]

    if "q" in flags:
        template = replacement.replace("\\", r"\\")
    else:
        template = re.sub(r"\\([\\$])|\$([0-9]+)|[\\$]", python_form, replacement)
    return str(_run(_replaced, text, regex, template))


def _replaced(text: str, regex: re.Pattern[str], template: str) -> str:
    rust_template = re.sub(
        r"\\g<(\d+)>|\\(\\)", lambda m: m[2] or f"${{{m[1]}}}", template.replace("$", "$$")
    )
    if (replaced := _in_linear_time("REPLACE", text, regex, rust_template)) is not None:
        return replaced
    parts: list[str] = []
    copied = start = 0
    while start <= len(text) and (match := regex.search(text, start)):
        if not parts or match.end() > copied:
            parts += [text[copied : match.start()], match.expand(template)]
            copied = match.end()
        start = match.end() + (not match[0])
    return "".join(parts) + text[copied:]
