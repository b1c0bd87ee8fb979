"""Searching, filtering and sorting a table's rows, a column at a time."""

from array import array
from collections.abc import Sequence
from itertools import compress, repeat
from operator import contains

import numpy as np
from numpy.typing import NDArray

from factmesh.datasets.cache.cells import Block
from factmesh.datasets.cache.key_order import CachedTable
from factmesh.datasets.conditions import cell_tests, key_indexes
from factmesh.datasets.selection import Selected, Selection, shown_columns
from factmesh.datasets.text_conditions import CellTest, Doubt
from factmesh.datasets.versions import HeldVersion
from factmesh.exchange.workers.process import Worker
from factmesh.formats import times
from factmesh.formats.search_words import folded, words_of
from factmesh.store import Log

_Mask = NDArray[np.bool_]


def select(worker: Worker, held: HeldVersion, wanted: Selection, recheck: bool) -> Selected:
    whole, (schema, shown) = held.version.schema or {}, shown_columns(held, wanted)
    tests, words = cell_tests(whole, wanted.where), words_of(wanted.search)
    until = Log(worker.db).datasets.next_ageing(held.dataset, times.now())
    table = CachedTable(worker, held, recheck=recheck)
    positions = table.positions
    if wanted.rows is not None:
        chosen = [one.position for one in held.members(Log(worker.db), wanted.rows)]
        positions = positions[np.isin(positions, chosen)]
    if tests or words:
        blocks = table.cells.blocks(np.sort(positions))
        found = [block.positions[_matching(block, tests, words, shown)] for block in blocks]
        positions = positions[np.isin(positions, np.concatenate([positions[:0], *found]))]
    if wanted.sort is not None:
        schema["primaryKey"] = [*dict.fromkeys([wanted.sort, *schema["primaryKey"]])]
    by, key = [shown[index] for index in key_indexes(schema)], key_indexes(whole)
    if by != key and by[1:] == [index for index in key if index != by[0]]:
        places = np.argsort(positions)  # Rows with equal cells are in order already.
        ranks = np.empty_like(positions)
        ranks[places] = table.cells.ranks(positions[places], by[0])
        positions = positions[np.argsort(ranks, kind="stable")]
    elif by != key:
        positions = table.cells.in_order(np.sort(positions), by)
    ordered = array("q", positions[:: -1 if wanted.descending else 1].tobytes())
    return Selected(ordered, table.copy, until)


def _matching(
    block: Block,
    tests: Sequence[tuple[int, CellTest]],
    words: list[str],
    searched: list[int],
) -> _Mask:
    matches = np.ones(count := len(block.positions), np.bool_)
    doubtful = []
    for index, test in tests:
        distinct = set(cells := block.column(index))
        passing = {cell: answer for cell in distinct if (answer := test(cell))}
        if Doubt in map(type, passing.values()):
            doubtful.append((cells, passing))
        matches &= np.fromiter(map(passing.__contains__, cells), np.bool_, count)
    for cells, passing in doubtful:
        for cell in compress(cells, matches.tolist()):
            if isinstance(answer := passing[cell], Doubt):
                raise answer.refusal()
    if words and matches.any():
        has_word = np.zeros((len(words), count), np.bool_)
        for index in searched:
            _find(words, block.column(index), has_word)
        matches &= has_word.all(axis=0)
    return matches


def _find(words: list[str], column: list[str | None], has_word: _Mask) -> None:
    """For each word, mark the rows whose cell has it. No word has a line break."""
    text = folded("\n".join([cell or "" for cell in column]))
    if found := [number for number, word in enumerate(words) if word in text]:
        if len(cells := text.split("\n")) != len(column):
            cells = [folded(cell or "") for cell in column]
        for number in found:
            marks = map(contains, cells, repeat(words[number]))
            has_word[number] |= np.fromiter(marks, np.bool_, len(cells))
