"""`factmesh.Client`: one method for each thing that a site does."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import msgspec

from factmesh import formats
from factmesh.client.connection import Connection, Reply, error_for
from factmesh.client.documents import Document, Time, chosen, encoded, media_type_of, time_text
from factmesh.client.rows import Row, rows_of
from factmesh.errors import Refused
from factmesh.replies import Contract, Offered, Result, Results, Standing, Status

if TYPE_CHECKING:
    import rdflib

Shape = TypeVar("Shape")

_BATCH_BYTES = 4 << 20
_BATCH_MESSAGES = 5000


class Publishing(TypedDict, total=False):
    """The options of `publish`, `publish_many` and `submit`. They are those of the command."""

    domain: str | None
    base: str | None
    valid_from: Time | None
    valid_until: Time | None
    supersedes: str | None
    lenient: bool
    idempotency_key: str | None


class Client:
    """A running site, found by its `home` as commands find it, or by `url` and `token`.

    It can be shared between threads. Every failure is a `FactmeshError`.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        if url and not token:
            raise Refused("A client that is given a url needs that site's token too.")
        self._connection = Connection(home, url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def status(self) -> Status:
        return self._json("GET", "/v1/status", Status)

    def publish(
        self, document: Document, *, format: str | None = None, **options: Unpack[Publishing]
    ) -> str:
        """Publish one document, and return its CID once it is on disk."""
        data = encoded(document)
        media_type = media_type_of(document, data, format)
        if media_type == formats.JSON_LINES:
            raise Refused("JSON Lines holds many messages. Use publish_many or submit.")
        (result,) = self._submit(data, media_type, options, dry_run=False)
        if result.cid is None:
            raise error_for(result.status, result.error or "")
        return result.cid

    def publish_many(
        self, messages: Iterable[Document], **options: Unpack[Publishing]
    ) -> list[Result]:
        """Publish JSON messages in batches. A bad one has an `error`, and the rest go in."""
        results: list[Result] = []
        key = options.get("idempotency_key")
        for batch in _batches(messages):
            options["idempotency_key"] = key and f"{key}:{len(results)}"
            replies = self._submit(b"\n".join(batch), formats.JSON_LINES, options, dry_run=False)
            start = len(results)
            results += [
                msgspec.structs.replace(one, line=start + (one.line or 1)) for one in replies
            ]
        return results

    def submit(
        self,
        document: Document,
        *,
        format: str | None = None,
        dry_run: bool = False,
        **options: Unpack[Publishing],
    ) -> list[Result]:
        """One request, with the full result of each message in it: warnings and errors too."""
        data = encoded(document)
        return self._submit(data, media_type_of(document, data, format), options, dry_run=dry_run)

    def retract(self, cid: str) -> str:
        """Withdraw one of this site's assertions, and return the CID of the notice."""
        return self._json("POST", f"{_path_of(cid)}/retract", dict[str, str])["cid"]

    def get(self, cid: str, *, content: bool = False, format: str = "jsonld") -> bytes:
        """An assertion with its proof, or only its content."""
        parameters = {"content": "true" if content else None}
        headers = {"Accept": chosen(formats.EXPORT, format)}
        return (
            self._connection.request("GET", _path_of(cid), parameters, None, headers).checked().body
        )

    def standing(self, cid: str) -> Standing:
        """Who made an assertion, and whether it still counts."""
        return self._json("GET", f"{_path_of(cid)}/standing", Standing)

    def query(self, sparql: str) -> list[Row]:
        """The rows of a SELECT. Numbers and booleans are Python's, and other terms are text."""
        results = msgspec.json.decode(self.query_as(sparql, formats.RESULTS_JSON).body)
        if "results" not in results:
            raise Refused("An ASK has no rows. Use ask().")
        return rows_of(results)

    def ask(self, sparql: str) -> bool:
        results = msgspec.json.decode(self.query_as(sparql, formats.RESULTS_JSON).body)
        if "boolean" not in results:
            raise Refused("A SELECT has rows. Use query().")
        return bool(results["boolean"])

    def construct(self, sparql: str) -> "rdflib.Graph":
        """The graph of a CONSTRUCT or DESCRIBE."""
        import rdflib  # noqa: PLC0415

        return rdflib.Graph().parse(
            data=self.query_as(sparql, formats.TURTLE).body, format="turtle"
        )

    def query_as(self, sparql: str, accept: str) -> Reply:
        """The result of any query, in one of the media types that `accept` lists."""
        headers = {"Content-Type": "application/sparql-query", "Accept": accept}
        return self._connection.request("POST", "/sparql", None, encoded(sparql), headers).checked()

    def add_model(self, domain: str, *, shapes: Document) -> None:
        """Check each later message of `domain` against SHACL shapes."""
        data = encoded(shapes)
        headers = {"Content-Type": media_type_of(shapes, data, None)}
        path = f"/v1/models/{_segment(domain)}/shapes"
        self._connection.request("PUT", path, None, data, headers).checked()

    def add_context(self, url: str, document: Document) -> None:
        """Pin a JSON-LD context, so that `url` is never fetched."""
        self._connection.request("PUT", "/v1/contexts", {"url": url}, encoded(document)).checked()

    def offer(
        self,
        to: str,
        domain: str,
        *,
        types: Sequence[str] = (),
        until: Time | None = None,
        allow_forwarding: bool = False,
        addresses: Sequence[str] = (),
    ) -> Offered:
        """Offer a domain to the site `to`. Hand it the `ticket`."""
        terms = {
            "to": to,
            "domain": domain,
            "types": types,
            "until": time_text(until),
            "allow_forwarding": allow_forwarding,
            "addresses": addresses,
        }
        return self._json("POST", "/v1/contracts/offer", Offered, terms)

    def accept(self, ticket: str, *, addresses: Sequence[str] = ()) -> Contract:
        """Countersign an offer. Delivery starts as soon as one site reaches the other."""
        body = {"ticket": ticket, "addresses": addresses}
        return self._json("POST", "/v1/contracts/accept", Contract, body)

    def contracts(self) -> list[Contract]:
        return self._json("GET", "/v1/contracts", list[Contract])

    def _json(self, method: str, path: str, shape: type[Shape], body: Any = None) -> Shape:
        data = None if body is None else encoded(body)
        reply = self._connection.request(method, path, None, data, {"Content-Type": formats.JSON})
        return msgspec.json.decode(reply.checked().body, type=shape)

    def _submit(
        self, data: bytes, media_type: str, options: Publishing, *, dry_run: bool
    ) -> list[Result]:
        if unknown := options.keys() - Publishing.__optional_keys__:
            raise TypeError(f"unknown option {unknown.pop()!r}")
        parameters = {
            "domain": options.get("domain"),
            "base": options.get("base"),
            "valid_from": time_text(options.get("valid_from")),
            "valid_until": time_text(options.get("valid_until")),
            "supersedes": options.get("supersedes"),
            "lenient": "true" if options.get("lenient") else None,
            "dry_run": "true" if dry_run else None,
        }
        headers = {"Content-Type": media_type}
        if key := options.get("idempotency_key"):
            headers["Idempotency-Key"] = quote(key, ":")
        reply = self._connection.request("POST", "/v1/publish", parameters, data, headers)
        try:
            return msgspec.json.decode(reply.body, type=Results).results
        except ValueError:
            reply.checked()
            raise


def _segment(text: str) -> str:
    if "/" in text or not text.strip("."):
        raise Refused(f"{text!r} is neither a CID nor a name that this site could know.")
    return quote(text, "", errors="replace")


def _path_of(cid: str) -> str:
    return f"/v1/assertions/{_segment(cid.replace('ipfs://', ''))}"


def _batches(messages: Iterable[Document]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for message in messages:
        # In valid JSON a line break is only ever white space. A tab is too, and is just as invalid
        # inside a string. An empty message must stay a line, to get its error.
        line = encoded(message).strip().replace(b"\n", b"\t") or b"null"
        if batch and (size + len(line) > _BATCH_BYTES or len(batch) >= _BATCH_MESSAGES):
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += len(line)
    if batch:
        yield batch
