"""The search that a person types: words that must all be found, in any case and order.

Accents do not count.
"""

import re
from collections.abc import Callable, Iterable
from unicodedata import normalize

# Marks outside this block, as in Devanagari or kana, make another letter.
_ACCENTS = re.compile("[\u0300-\u036f]")


def folded(text: str) -> str:
    """The form in which a text is searched."""
    if text.isascii():
        return text.lower()
    return normalize("NFC", _ACCENTS.sub("", normalize("NFD", text.casefold())))


def words_of(search: str) -> list[str]:
    return folded(search).split()


def word_test(search: str) -> Callable[[Iterable[str | None]], bool]:
    """A function that tells whether each word of `search` is part of one of some values."""
    words = words_of(search)

    def has_all(values: Iterable[str | None]) -> bool:
        return all(map(folded("\n".join(filter(None, values))).__contains__, words))

    return has_all
