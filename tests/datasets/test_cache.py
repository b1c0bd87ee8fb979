"""The cache of tables: it changes no answer, and keeps nothing that is purged or lost."""

import random
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factmesh.assertion.merkle import leaf_hash, merkle_root, root_above
from factmesh.datasets.cache.cells import Cells
from factmesh.datasets.conditions import ranks, sort_key
from factmesh.errors import Refused
from tests.datasets.steps import wait_for_version, whole
from tests.datasets.test_pages import cells, correct, page, sync
from tests.node.maintenance.steps import lose_and_restore
from tests.support import files_in, wait_for

_TABLE = "id,name\n1,Quillfeather\n2,Thistledown\n"
_CELLS = st.one_of(
    st.sampled_from([None, "", "1", "01", "1.0", "1e0", "-0", "0", "INF", "NaN", "1_0", "x", "٣"]),
    st.integers(2**53 - 2, 2**53 + 2).map(str),
    st.decimals(-5, 5, places=1).map(str),
    st.dates().map(str),
)


def holders(site, word):
    return [path for path, data in files_in(site.home.tables) if word.encode() in data]


def text_of(rows):
    return "id,word,value\n" + "".join(f"{key},{','.join(rows[key])}\n" for key in sorted(rows))


@given(st.lists(st.binary(max_size=2), max_size=40))
def test_a_root_from_leaves_hashes_is_the_trees_root(leaves):
    assert root_above([*map(leaf_hash, leaves)]) == merkle_root(leaves)


@given(st.sampled_from(["string", "integer", "number", "date", "boolean"]), st.lists(_CELLS))
def test_ranks_order_cells_as_rows_are_ordered(kind, column):
    field = {"name": "a", "type": kind}
    key, rank = sort_key({"fields": [field]}), ranks(field, column)
    assert sorted(column, key=rank.get) == sorted(column, key=lambda cell: key([cell]))


def test_a_partners_schema_with_no_columns_is_refused():
    with pytest.raises(Refused, match="schema cannot be used"):
        Cells(None, "d", {})


def test_the_daemon_does_not_load_numpy():
    program = "import sys, factmesh.node.wiring, factmesh.node.api; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_long_table_stays_right_through_changes_and_damage(new_site, tmp_path):
    (site, partner), chance, name = (new_site(), new_site()), random.Random(2), "d/t"

    def row():
        return [chance.choice(["ash", "elm", "oak"]), f"{chance.randint(0, 9999) / 100:.2f}"]

    def change():
        rows.update({chance.randrange(9000): row() for _ in range(chance.choice([3, 500]))})
        del rows[chance.choice([*rows])]
        sync(site, name, text_of(rows))

    def correct_one():
        shown = page(site.client, name, offset=chance.randrange(len(rows))).rows[0]
        key = int(shown.cells[0])
        if chance.random() < 0.5:
            rows[key][1] = value = "100.5"
            correct(site.client, name, shown, "value", value)
        else:
            rows[new := min(rows) - 1] = rows.pop(key)
            correct(site.client, name, shown, "id", str(new))

    def purge():
        del rows[key := chance.choice([*rows])]
        site.client.purge_records(name, key=str(key))

    def damage():
        for path in sorted(site.home.tables.glob("*/*")):
            path.write_bytes(path.read_bytes()[:-1] + b"?")
        correct_one()

    rows = {key: row() for key in chance.sample(range(9000), 5000)}
    sync(site, name, text_of(rows), key="id")
    partner.client.accept(site.client.offer(partner.id, "d").ticket)
    for step in (change, correct_one, correct_one, purge, correct_one, damage, change, correct_one):
        step()
        wait_for_version(partner, name, site.client.dataset_log(name)[0].cid)
        table = [[str(key), *rows[key]] for key in sorted(rows)]
        elms = sorted((one for one in table if one[1] == "elm"), key=lambda one: Decimal(one[2]))
        for client in (site.client, partner.client):
            offset = chance.randrange(1000)
            assert cells(client, name, offset=offset, limit=50) == table[offset : offset + 50]
            found = page(client, name, search="ELM", sort="value", offset=offset, limit=50)
            assert [one.cells for one in found.rows] == elms[offset : offset + 50]
            assert (found.matching, found.copy.partial) == (len(elms), False)
    assert whole(partner, name) == text_of(rows)
    assert not sync(site, name, text_of(rows)).new
    site.client.export_dataset(name, tmp_path / "t.car")
    assert site.run("verify", tmp_path / "t.car").returncode == 0


def test_a_purge_empties_the_cache_at_both_sites(new_site):
    site, partner = new_site(), new_site()
    cid = sync(site, "d/t", _TABLE, key="id").cid
    partner.client.accept(site.client.offer(partner.id, "d").ticket)
    wait_for_version(partner, "d/t", cid)
    for one in (site, partner):
        assert page(one.client, "d/t", search="quill").matching == 1
        assert holders(one, "Quillfeather")
    purged = site.client.purge_records("d/t", key="1").purged
    assert not holders(site, "Quillfeather")
    wait_for("the notice", lambda: not page(partner.client, "d/t", search="quill").matching)
    partner.client.purge(*purged)
    assert not holders(partner, "Quillfeather")
    assert cells(partner.client, "d/t", search="this") == [["2", "Thistledown"]]


def test_a_cache_of_another_log_is_neither_used_nor_kept(new_site, tmp_path):
    site = new_site()
    sync(site, "d/t", "id,name\n1,Old\n", key="id")
    assert site.run("backup", tmp_path / "backup").returncode == 0
    sync(site, "d/t", _TABLE)
    assert page(site.client, "d/t", search="quill").matching == 1
    site.stop()
    site.home.tables.rename(tmp_path / "tables")
    lose_and_restore(site, tmp_path / "backup")
    (tmp_path / "tables").rename(site.home.tables)
    site.start().ready()
    wait_for("the cache to be emptied", lambda: not holders(site, "Quillfeather"))
    assert cells(site.client, "d/t", sort="name") == [["1", "Old"]]
