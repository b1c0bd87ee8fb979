"""A web server that is a trustless gateway too, and documents to put on it."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

from factmesh.ipfs import Cid
from factmesh.ipfs.cid import RAW
from factmesh.ipfs.importer import Importer
from tests.support import QuietHandler, WebServer

PROV = "http://www.w3.org/ns/prov#"
TITLE = "http://purl.org/dc/terms/title"
CONTEXT = {
    "prov": PROV,
    "title": TITLE,
    "by": {"@id": "prov:wasAttributedTo", "@type": "@id"},
    "madeBy": {"@id": "prov:wasGeneratedBy", "@type": "@id"},
    "from": {"@id": "prov:wasDerivedFrom", "@type": "@id"},
    "see": {"@id": "http://www.w3.org/2000/01/rdf-schema#seeAlso", "@type": "@id"},
}


def entity(*cited, **more):
    """It conforms, unless `by` or `madeBy` is None."""
    made = {"by": "did:web:lab.example", "madeBy": "urn:run:1", "from": list(cited)}
    return {"@context": CONTEXT, "@id": "", "@type": "prov:Entity", **made, **more}


def page(document):
    return f"<html><script type=application/ld+json>{json.dumps(document)}</script>"


def as_bytes(body):
    if isinstance(body, dict | list):
        body = json.dumps(body)
    return body.encode() if isinstance(body, str) else body


class Request(NamedTuple):
    path: str
    headers: object
    time: float


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append(request := Request(self.path, self.headers, time.monotonic()))
        page = self.server.pages.get(self.path, (404, {}, b""))
        status, headers, body = page(request) if callable(page) else page
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body)


class Web(WebServer):
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(_Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
            self.url = f"https://{self.host}"
        self.pages, self.requests = {}, []
        self.released = threading.Event()

    def handle_error(self, *_):
        """A crawler may hang up at any time."""

    @property
    def asked(self):
        return [one.path for one in self.requests if one.path != "/robots.txt"]

    def put(self, path, body=b"", media_type="application/ld+json", status=200, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.pages[path] = status, {"Content-Type": media_type, **headers}, as_bytes(body)
        return self.url + path

    def redirect(self, path, to):
        return self.put(path, status=302, Location=to)

    def hold(self, path):
        """It is not answered before `released` is set."""
        page = self.pages[path]
        self.pages[path] = lambda _: self.released.wait() and page

    def keep(self, cid, data):
        self.put(f"/ipfs/{cid}?format=raw", data, "application/vnd.ipld.raw")
        return f"ipfs://{cid}"

    def block(self, body, codec=RAW):
        return self.keep(Cid.of(codec, data := as_bytes(body)), data)

    def add(self, path):
        return f"ipfs://{Importer(self.keep).path(path).cid}"

    def folder(self, path, files):
        for name, body in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(as_bytes(body))
        return self.add(path)


def path_of(url):
    return f"/ipfs/{url.removeprefix('ipfs://')}?format=raw"


@contextmanager
def serving(tls=None):
    with Web(tls).serving() as web:
        try:
            yield web
        finally:
            web.released.set()


def statuses(report):
    return {one.url: one.status for one in report.documents}


def grades(report):
    return {one.url: one.grade for one in report.documents}


def passed(report):
    return report.complete and report.conforms


def titles(site, domain):
    rows = site.client.query(f"SELECT ?t {{ ?s <{TITLE}> ?t }}", domain=domain)
    return sorted(row["t"] for row in rows if row["t"].startswith(domain))
