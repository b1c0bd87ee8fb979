"""Naming files and versions as a user does."""

from types import SimpleNamespace

import pytest

from factmesh.datasets import versions
from factmesh.errors import BadRequest, NotFound
from tests.datasets.steps import whole

FIRST, SECOND = "id,ph\n1,7.5\n", "id,ph\n1,6.5\n"


@pytest.mark.parametrize("format", ["xlsx", "parquet"])
def test_a_binary_table_is_synced_by_its_path(site, name, tmp_path, format):
    site.client.sync_dataset(name, FIRST, key="id")
    site.client.save_dataset(name, path := tmp_path / f"wells.{format}", format=format)
    site.client.sync_dataset(name, SECOND)
    assert site.client.sync_dataset(name, path).changed == 1
    assert whole(site, name) == FIRST


def test_a_version_is_named_by_its_number(site, name):
    client = site.client
    cids = [client.sync_dataset(name, text, key="id").cid for text in (FIRST, SECOND)]
    assert whole(site, name, version="1") == FIRST
    diff = client.diff_dataset(name, "1", "2")
    assert [diff.old, diff.new] == cids
    client.revert_dataset(name, "1")
    assert whole(site, name) == FIRST
    with pytest.raises(NotFound, match="no version 4"):
        client.revert_dataset(name, "4")


def test_a_number_that_two_versions_have_is_refused(monkeypatch):
    """A restored site may give a number again."""
    twins = [SimpleNamespace(cid=cid, version=SimpleNamespace(number=2)) for cid in "ab"]
    monkeypatch.setattr(versions, "history", lambda *_: twins)
    with pytest.raises(BadRequest, match="Several versions"):
        versions.version_of(None, None, "2")


def test_only_a_dataset_of_its_own_can_be_dropped(site, name):
    with pytest.raises(NotFound, match="of its own"):
        site.client.drop_dataset(name)


def test_get_names_a_purge_as_the_cause_of_a_partial_copy(site, name):
    site.client.sync_dataset(name, "id\na\nb\n", key="id")
    site.client.purge_records(name, "a")
    warning = site.run("dataset", "get", name, "--version", "1").stderr
    assert "1 of the version's 2 records has been purged." in warning


def test_a_table_with_an_unknown_suffix_is_told_its_option(site, domain, tmp_path):
    (file := tmp_path / "t.txt").write_text("Date,Hour,T\n2004-03-13,18,13.6\n")
    command = "publish", file, "--domain", domain, "--series", "s"
    assert "--format csv" in site.run(*command).stderr
    site.run(*command, "--format", "csv")
    points = site.run("series", domain, "--format", "csv").stdout.splitlines()
    assert len(points) == 2
    assert "2004-03-13T18:00" in points[1]


def test_long_samples_are_not_spliced_into_a_value_that_no_cell_has(site, name, tmp_path):
    cells = "Federal - Executive", "Federal - Judicial", "Federal - Legislative"
    (file := tmp_path / "t.csv").write_text("\n".join(["branch", *cells]))
    lines = site.run("dataset", "sync", name, file, "--dry-run").stdout.splitlines()
    assert lines[1].split(maxsplit=2)[2] == "Federal - Executive, Federal - Judicial"
