"""Assertions for the store's tests."""

from factmesh.assertion import Header, new_nonce, seal
from factmesh.store.annotations import FOUND_AT
from tests.support import identity

OURS, THEIRS = identity(1), identity(3)


def claim(*numbers, by=OURS, domain="d", **period):
    content = [("<urn:s>", "<urn:p>", f'"{number}"', "") for number in numbers or (0,)]
    return seal(by, Header(by.site, domain, new_nonce(), 0, **period), content)


def notice(target, by=OURS):
    return seal(by, Header(by.site, target.header.domain, new_nonce(), 0, retracts=target.cid))


def crawled(url, issued, slot=""):
    header = Header(OURS.site, "d", slot + new_nonce()[len(slot) :], issued, kind="found")
    return seal(OURS, header, [("<urn:s>", "<urn:p>", '"0"', "")], [(FOUND_AT, f"<{url}>")])
