"""Whatever a publisher sends is sealed so that it verifies, or is refused."""

import msgspec
import pytest
from msgspec.structs import replace

from factmesh.assertion import export_content, verify
from factmesh.config.home import Home
from factmesh.config.limits import Limits
from factmesh.errors import FactmeshError, Refused
from factmesh.exchange.core.message import PublishOptions
from factmesh.exchange.core.proven import KNOWLEDGE, WrapperParser, read_request
from factmesh.exchange.ingest.splitting import split
from factmesh.exchange.workers.process import Worker
from factmesh.formats import media_types
from factmesh.formats.tables.column_types import DomainTypes
from factmesh.node.init import found
from factmesh.rdf.pyld_adapter import MissingContext
from factmesh.store import Database
from factmesh.store.packing import unpack
from tests.fuzz.mutations import dumped, in_bytes, in_json
from tests.support import ROOT

pytestmark = [
    pytest.mark.usefixtures("as_in_a_worker"),
    pytest.mark.filterwarnings("ignore::SyntaxWarning"),  # PyLD's, for a term that starts with @.
]

CONTEXT = {
    "@version": 1.1,
    "@vocab": "https://example.org/",
    "ex": "https://example.org/ns#",
    "id": "@id",
    "see": {"@id": "ex:see", "@type": "@id"},
    "names": {"@id": "ex:name", "@container": "@language"},
    "steps": {"@id": "ex:step", "@container": "@list"},
    "raw": {"@id": "ex:raw", "@type": "@json"},
    "of": {"@reverse": "ex:has"},
    "Well": {"@id": "ex:Well", "@context": {"depth": {"@id": "ex:depth", "@type": "ex:metres"}}},
}
JSON_LD = [
    {"@context": CONTEXT, "id": "w", "@type": "Well", "depth": 1.5, "see": ["ex:a", "_:b"]},
    {"@context": CONTEXT, "names": {"en": "a"}, "steps": [1, [2]], "raw": {"a": 1}, "of": {}},
    {"@context": {"a": "b:a"}, "@id": "a:g", "@graph": [{"a": {"@value": "x", "@language": "en"}}]},
    [{"@id": "a:s", "@type": ["a:C"], "a:p": [{"@list": [True]}, {"@value": "1", "@type": "a:t"}]}],
]
PLAIN = [
    {"time": "2027-03-01T09:30:00Z", "@id": "urn:a", "probe_id": 3, "air": {"temp": [1.5, [2]]}},
    [{"date": "2027-03-01", "time": "09:30", "value": "2.5", "@type": "A"}, {"ts": 1, "ok": True}],
]
TABLES = [
    b'time,well,level\n2027-03-01T09:30:00Z,"a, b","1,234.5"\n2027-03-02,c,-2\n',
    b"Wells;;\r\n\r\ndate;time;level\r\n;;m\r\n2027-03-01;09:30;(1,5)\r\nTotal;;3\r\n",
]
GRAPH = (
    b'@prefix : <a:> . :g { <s> a :C ; :p "x"@en, 1.5, "2"^^:t, ( [ :q true ] ) } _:a :p """\n""" .'
)
XML = b"""<?xml version="1.0"?><!DOCTYPE r:RDF [<!ENTITY e "a:">]>
<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="a:" xml:base="a:/">
<C r:about="&e;s" xml:lang="en"><p r:datatype="a:t">1</p><p r:parseType="Collection"><C/></p>
<r:li r:ID="i" r:nodeID="b"/><p r:parseType="Literal"><b><![CDATA[<]]>&#10;</b></p></C></r:RDF>"""
TYPED = {"a": {"@decimal": "7.10"}, "b": [{"@date": "2027-03-01"}, {"@time": "09:30:00"}]}
SCHEMA = {
    "$defs": {"n": {"type": "number", "multipleOf": 0.1}},
    "properties": {"n": {"$ref": "#/$defs/n"}, "s": {"pattern": "^a+$", "format": "date"}},
}
WRAPPERS = [
    {"content": "explicit", "domain": "d", "authToken": "t" * 20, "name": "n", "message": {"a": 1}},
    {"content": "static", "isStatic": True, "message": [1], "messageSchema": SCHEMA},
    {"content": "query", "queryLanguage": "sparql", "message": {"query": "ASK {}"}},
    {"content": "query", "message": {"queryMeasurement": "m", "queryFilter": {"a": 1}}},
    {"content": "pipeline", "message": {"query": "SELECT * {}", "window": "1m"}},
]


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    found(home := Home(tmp_path_factory.mktemp("site")), local=True)
    home.data.mkdir()
    Database(home.log).close()
    worker = Worker(home, Limits())
    yield worker
    worker.db.close()


@pytest.mark.parametrize(
    ("media_type", "options", "samples", "damage"),
    [
        (media_types.JSON_LD, {}, dumped(*JSON_LD), in_json),
        (media_types.JSON, {"lenient": True}, dumped(*JSON_LD, *PLAIN), in_json),
        (media_types.JSON, {"measurement": True}, dumped(*PLAIN), in_json),
        (media_types.JSON_LINES, {}, [b"\n".join(dumped(*PLAIN))], in_bytes),
        (media_types.CSV, {}, TABLES, in_bytes),
        (media_types.CSV, {"measurement": True}, TABLES, in_bytes),
        (media_types.TRIG, {"lenient": True}, [GRAPH], in_bytes),
        (media_types.RDF_XML, {}, [XML], in_bytes),
        (media_types.JSON, {}, dumped(TYPED, {"@context": CONTEXT, **TYPED}), in_json),
    ],
    ids=["json-ld", "lenient", "measurement", "lines", "csv", "csv series", "trig", "xml", "typed"],
)
def test_messages(fuzz, worker, media_type, options, samples, damage):
    options = PublishOptions(media_type, "d", **options)

    def read(body):
        found = split(body, options, worker.limits, lambda _: DomainTypes())
        typed = replace(options, column_types=found.column_types)
        for outcome in worker.seal_all(found.messages, typed):
            if isinstance(outcome, MissingContext):
                raise Refused(repr(outcome))
            if isinstance(outcome, FactmeshError):
                msgspec.json.encode(str(outcome))  # It goes on the response stream.
                raise outcome
            try:
                sealed = outcome.assertion
                assertion = verify(unpack(sealed.data, sealed.header.source))
                assert (assertion.cid, assertion.header) == (sealed.cid, sealed.header)
                assert export_content(assertion, media_types.JSON_LD)
            except Refused as error:
                raise AssertionError(f"No partner would take it: {error}") from None

    fuzz(read, samples, damage)


@pytest.mark.parametrize(
    ("name", "media_type", "samples", "damage", "cost"),
    [
        ("context", media_types.JSON, dumped({"@context": CONTEXT}), in_json, 1),
        ("schema", media_types.JSON, dumped(SCHEMA), in_json, 1),
        ("shapes", media_types.TURTLE, [(ROOT / "examples/shapes.ttl").read_bytes()], in_bytes, 8),
    ],
    ids=["context", "schema", "shapes"],
)
def test_parts_of_models(fuzz, worker, name, media_type, samples, damage, cost):
    def read(document):
        try:
            assert worker.reader.part(name, document, media_type)
        except MissingContext as missing:
            raise Refused(repr(missing)) from None

    fuzz(read, samples, damage, cost)


def test_wrappers(fuzz, worker):
    def read(body):
        wrapped = WrapperParser().unwrap(body, worker.limits)
        msgspec.json.encode(wrapped)
        if wrapped.schema:
            worker.check_against(wrapped.schema, wrapped.message)
        if wrapped.content not in KNOWLEDGE:
            read_request(wrapped, worker.limits)

    fuzz(read, dumped(*WRAPPERS), in_json)
