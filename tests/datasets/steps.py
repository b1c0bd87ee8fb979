"""What tests of datasets repeat."""

import io
from contextlib import closing

from factmesh.errors import NotFound
from factmesh.store import Log, connect
from tests.support import wait_for


def table(site, name, **options):
    """A dataset as CSV text with plain line ends, and whether the copy is partial."""
    copy = site.client.save_dataset(name, out := io.BytesIO(), **options)
    return out.getvalue().decode().replace("\r\n", "\n"), copy.partial


def whole(site, name, **options):
    text, is_partial = table(site, name, **options)
    assert not is_partial
    return text


def values(site, domain, column):
    """What a query finds in a column, sorted."""
    query = f"SELECT ?v {{ ?row <urn:factmesh:domain:{domain}#{column}> ?v }}"
    return sorted(row["v"] for row in site.client.query(query))


def wait_for_version(site, name, cid):
    def has_it():
        try:
            return site.client.save_dataset(name, io.BytesIO()).cid == cid
        except NotFound:
            return cid is None

    wait_for(f"{name} to be at {cid}", has_it)


def numbered(count, night):
    """A table in which every row says its night."""
    return "id,night\n" + "".join(f"{number},{night}\n" for number in range(count))


def nights(site, domain):
    """How many rows of each night a query finds."""
    query = f"""SELECT ?night (COUNT(*) AS ?n)
        {{ ?row <urn:factmesh:domain:{domain}#night> ?night }} GROUP BY ?night"""
    return {row["night"]: row["n"] for row in site.client.query(query)}


def age_out(site, domain):
    site.client.set_age_limit(domain, "1s")
    with closing(connect(site.home.log)) as db:
        wait_for(
            "the purge by age",
            lambda: not Log(db).positions(site.id, domain, notices=False, purged=False),
        )
    site.client.set_age_limit(domain, None)
