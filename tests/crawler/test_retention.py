"""Crawls and added files under purges, age limits, restores and the check."""

import json
import re

import pytest

from factmesh.errors import NotFound, Refused
from factmesh.ipfs import Cid
from factmesh.ipfs.cid import CHUNK_BYTES
from tests.crawler.mocks import TITLE, as_bytes, entity, passed, path_of, statuses, titles
from tests.datasets.steps import age_out
from tests.federation.steps import EAGER, state, wait_for_state
from tests.ipfs.steps import anyone, cat
from tests.node.maintenance.steps import files_holding, lose_and_restore, marker, sql
from tests.node.steps import done, share
from tests.support import wait_for


@pytest.fixture(scope="module")
def partner(module_site):
    return module_site(EAGER)


def signed(partner, web, domain, title):
    """The CID of a partner's assertion that the gateway has."""
    cid = partner.client.publish({"@id": "urn:x", TITLE: title}, domain=domain, format="jsonld")
    web.keep(Cid.read(cid), cat(partner, cid))
    return cid


def test_a_purged_upload_goes_with_its_copies_and_only_their_reports(crawl, site, web, domain):
    other, secret = crawl(web.put("/other", entity())), marker()
    site.client.open_domain(domain)
    data = as_bytes(entity(title=secret))
    added, twin = (site.client.ipfs_add(data, domain=name) for name in (domain, "twin"))
    first = crawl(url := f"ipfs://{added.roots[0]}")
    assert twin.assertion in site.run("purge", "--dry-run", added.assertion).stderr
    assert site.client.purge(added.assertion, twin.assertion).derived == (
        first.documents[0].stored,
    )
    assert files_holding(site, secret) == []
    with anyone(site) as http:
        assert http.get(f"/ipfs/{added.roots[0]}").status_code == 404
        assert added.assertion not in http.get("/fact.claims").text
    assert site.client.crawl_report(other.id) == other
    with pytest.raises(Refused, match="purge"):
        site.client.crawl_report(first.id)
    web.block(data)
    assert (crawl(url).stored, files_holding(site, secret)) == (0, [])
    site.client.ipfs_add(data)
    assert crawl(url).stored == 1


def test_a_purged_copy_does_not_come_back_until_the_document_changes(crawl, site, web, domain):
    root = web.put("/a", entity(title=(secret := marker())))
    copy, twin = (crawl(root, domain=name).documents[0].stored for name in (domain, "twin"))
    assert site.client.purge(copy, dry_run=True).sharing_files == (twin,)
    site.client.purge(copy, twin)
    for name in (domain, "elsewhere"):
        (document,) = crawl(root, domain=name).documents
        assert (document.withdrawn, document.stored) == ("purged at this site", None)
        assert files_holding(site, secret) == []
    web.put("/a", entity(title=domain))
    assert (crawl(root).stored, titles(site, domain)) == (1, [domain])


def test_a_copy_goes_with_an_original_that_came_later(crawl, site, partner, web, domain):
    secret = marker()
    retracted, purged = (signed(partner, web, domain, title) for title in (domain, secret))
    report = crawl(web.put("/a", entity(f"ipfs://{retracted}", f"ipfs://{purged}")))
    copies = {one.url[7:]: one.stored for one in report.documents}
    share(partner, site, domain)
    wait_for_state(site, purged)
    partner.client.retract(retracted)
    wait_for_state(site, copies[retracted], "retracted")
    assert site.client.purge(purged).derived == (copies[purged],)
    with pytest.raises(NotFound, match="purged"):
        cat(site, purged, gateways=[web.url])
    assert crawl(f"ipfs://{purged}").documents[0].withdrawn
    assert files_holding(site, secret) == []


def test_a_copy_goes_when_only_the_notice_comes(crawl, site, partner, web, domain):
    original = signed(partner, web, domain, domain)
    copy = crawl(f"ipfs://{original}").documents[0].stored
    partner.client.retract(original)
    share(partner, site, domain)
    wait_for_state(site, copy, "retracted")


def test_a_purge_reaches_what_was_only_fetched(site, partner, web, domain):
    cid = signed(partner, web, domain, secret := marker())
    cat(site, cid, gateways=[web.url])
    share(partner, site, domain)
    wait_for_state(site, cid)
    large = site.client.publish({"a": "x" * 2 * CHUNK_BYTES})
    cat(site, large)
    site.client.purge(cid, large)
    assert (files_holding(site, secret), sql(site, "SELECT * FROM pieces")) == ([], [])


def test_what_has_aged_out_is_found_anew(crawl, site, web, domain):
    other, secret = crawl(web.put("/other", entity()), domain="other"), marker()
    root = web.put("/a", entity(title=domain + (title := marker())))
    upload = site.client.ipfs_add(as_bytes(entity(title=secret)), domain=domain)
    assert crawl(root).stored == crawl(f"ipfs://{upload.roots[0]}", domain="other").stored == 1
    site.client.set_age_limit(domain, "1s")
    wait_for("the purge", lambda: not (files_holding(site, secret) or files_holding(site, title)))
    site.client.set_age_limit(domain, None)
    assert site.client.crawl_report(other.id) == other
    assert (crawl(root).stored, titles(site, domain)) == (1, [domain + title])


def test_a_retracted_copy_is_not_called_unchanged(crawl, site, web):
    site.client.retract(crawl(root := web.put("/a", entity())).documents[0].stored)
    report = crawl(root)
    assert (report.stored, report.unchanged) == (0, 0)
    assert "retracted" in " ".join(report.summary)


def test_a_block_of_an_unknown_codec_is_not_vouched_for(crawl, web):
    report = crawl(web.block(entity(tree := web.block(b"tree 0\0", codec=0x78))))
    assert (report.complete, statuses(report)[tree]) == (False, "unreadable")
    assert "0x78" in report.documents[1].reason


def test_a_damaged_block_is_named_and_mended_by_adding_it_again(site):
    added = site.client.ipfs_add(data := marker().encode())
    sql(site, "UPDATE blocks SET data = x'00' WHERE data = ?", data)
    result = site.run("check")
    assert (result.returncode, "partner" in result.stderr) == (1, False)
    assert re.search(f"(?s)block {added.roots[0]}.*{added.assertion}.*blocks", result.stdout)
    site.client.ipfs_add(data)
    assert json.loads(done(site.run("check", "--json")))["damage"] == []


@pytest.mark.parametrize("twice", [False, True])
def test_a_restore_keeps_files_ends_crawls_and_knows_later_copies(
    new_site, partner, web, domain, tmp_path, twice
):
    site = new_site(EAGER)

    def crawl(version):
        root = web.put("/a", entity(title=f"{domain} {version}"))
        return site.client.crawl_report(site.client.start_crawl(root, domain=domain).id)

    share(site, partner, domain)
    site.client.open_domain("open")
    (file,) = site.client.ipfs_add(data := marker().encode(), domain="open").roots
    crawl(1)
    slow = web.block(entity())
    web.hold(path_of(slow))
    number = site.client.start_crawl(slow, gateways=[web.url]).id
    done(site.run("backup", tmp_path / "backup"))
    site.client.cancel_crawl(number)
    web.released.set()
    wait_for_state(partner, later := crawl(2).documents[0].stored)
    lose_and_restore(site, tmp_path / "backup")
    site.start().ready()
    assert "factmesh recovery" in site.run("doctor").stdout
    with anyone(site) as http:
        assert (cat(site, file), http.get(f"/ipfs/{file}").status_code) == (data, 404)
        site.client.open_domain("open")
        assert http.get(f"/ipfs/{file}").content == data
    wait_for_state(site, later)
    if twice:
        done(site.run("backup", tmp_path / "second"))
        lose_and_restore(site, tmp_path / "second")
        site.start().ready()
    assert passed(crawl(3))
    assert (titles(site, domain), state(site, later)) == ([f"{domain} 3"], "superseded")
    with pytest.raises(Refused, match="backup"):
        site.client.crawl_report(number)


def test_a_returned_copy_that_ages_out_is_superseded_at_partners(
    new_site, partner, web, domain, tmp_path
):
    site = new_site(EAGER)

    def crawl(version):
        root = web.put("/a", entity(title=version))
        report = site.client.crawl_report(site.client.start_crawl(root, domain=domain).id)
        wait_for_state(partner, cid := report.documents[0].stored)
        return cid

    share(site, partner, domain)
    done(site.run("backup", tmp_path / "backup"))
    first = crawl("first")
    lose_and_restore(site, tmp_path / "backup")
    site.start().ready()
    wait_for_state(site, first)
    age_out(site, domain)
    crawl("second")
    wait_for_state(partner, first, "superseded")
