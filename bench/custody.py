"""The documents of the crawl benchmark, and a server for them in a process of its own."""

import asyncio
import json
import multiprocessing
import random
from contextlib import contextmanager
from pathlib import Path

from factmesh.ipfs import Cid
from factmesh.ipfs.car import car_header, car_section
from factmesh.ipfs.cid import RAW
from factmesh.ipfs.importer import Importer

CONTEXT = {
    "prov": "http://www.w3.org/ns/prov#",
    "dct": "http://purl.org/dc/terms/",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
    "by": {"@id": "prov:wasAttributedTo", "@type": "@id"},
    "from": {"@id": "prov:wasDerivedFrom", "@type": "@id"},
    "at": {"@id": "prov:endedAtTime", "@type": "xsd:dateTime"},
}


def document(number, cited, salt):
    return json.dumps(
        {
            "@context": CONTEXT,
            "@id": "",
            "@type": "prov:Entity",
            "dct:title": f"Result {number} of run {salt}",
            "dct:identifier": number,
            "by": f"did:web:site{number % 40}.example",
            "prov:wasGeneratedBy": {
                "@id": "#making",
                "@type": "prov:Activity",
                "at": f"2026-11-{1 + number % 28:02}T10:00:00Z",
                "prov:wasAssociatedWith": {"@id": f"did:web:site{number % 40}.example"},
            },
            "from": cited,
        }
    ).encode()


def cited_by(number, count, chain):
    """A tree, four wide, with some links across it. Or else one chain."""
    if chain:
        return [number + 1][: count - number - 1]
    below = [one for one in range(4 * number + 1, 4 * number + 5) if one < count]
    across = random.Random(number).randrange(number, count)
    return below + [across] * (across > number and number % 3 == 0)


def on_the_web(count, salt):
    """Each of these gives the root, and what the server has under each path."""
    names = [f"{salt}-{number}.jsonld" for number in range(count)]
    return f"/{names[0]}", {
        f"/{name}": document(n, [names[one] for one in cited_by(n, count, False)], salt)
        for n, name in enumerate(names)
    }


def each_by_its_cid(count, salt, chain=False):
    cids, pages = {}, {}
    for number in reversed(range(count)):
        data = document(number, [f"ipfs://{cids[n]}" for n in cited_by(number, count, chain)], salt)
        cids[number] = Cid.of(RAW, data)
        pages[f"/ipfs/{cids[number]}"] = pages[f"/ipfs/{cids[number]}?format=raw"] = data
    return f"ipfs://{cids[0]}", pages


def in_one_folder(count, salt, folder: Path):
    first, files = on_the_web(count, salt)
    folder.mkdir()
    for name, data in files.items():
        (folder / name[1:]).write_bytes(data)
    blocks = {}
    root = Importer(blocks.__setitem__).path(folder).cid
    pages = {f"/ipfs/{root}{name}": data for name, data in files.items()}
    pages |= {f"/ipfs/{cid}?format=raw": data for cid, data in blocks.items()}
    sections = [car_section(*block) for block in reversed(blocks.items())]
    pages[f"/ipfs/{root}?format=car&dag-scope=all"] = car_header([root]) + b"".join(sections)
    return f"ipfs://{root}{first}", pages


def _serve(pages, delay, port):
    class Answering(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.held = transport, b""

        def data_received(self, data):
            *requests, self.held = (self.held + data).split(b"\r\n\r\n")
            for request in requests:
                body = pages.get(request.split()[1].decode())
                status, body = ("200 OK", body) if body else ("404 Not Found", b"")
                head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n"
                answer = f"{head}Content-Type: application/ld+json\r\n\r\n".encode() + body
                asyncio.get_running_loop().call_later(delay, self.transport.write, answer)

    async def main():
        server = await asyncio.get_running_loop().create_server(Answering, "127.0.0.1", 0)
        port.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(main())


@contextmanager
def serving(pages, delay):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(pages, delay, theirs), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ours.recv()}"
    finally:
        process.kill()
        process.join()
