"""Each kind of document, as people save it and as servers label it."""

import json

import cbor2
import pytest

from factmesh.ipfs import Cid
from factmesh.ipfs.cid import DAG_CBOR, DAG_JSON, DAG_PB
from tests.crawler.mocks import CONTEXT, PROV, as_bytes, entity, grades, passed, path_of, statuses
from tests.support import public_data

TRIPLES = [
    f"<urn:x:a> <http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <{PROV}Entity>",
    f"<urn:x:a> <{PROV}wasAttributedTo> <did:web:lab.example>",
    f"<urn:x:a> <{PROV}wasGeneratedBy> <urn:run:1>",
    f"<urn:x:a> <{PROV}wasDerivedFrom> <NEXT>",
]
BODY = """<> a prov:Entity ; prov:wasAttributedTo <did:web:lab.example> ;
    prov:wasGeneratedBy [] ; prov:wasDerivedFrom <NEXT> .\n"""
JSON_LD = json.dumps(entity("NEXT"), indent=1)
SYNTAXES = {
    "jsonld": ("application/ld+json", JSON_LD),
    "json": ("application/json", json.dumps([entity("NEXT")], sort_keys=True)),
    "ttl": ("text/turtle", f"# A note\n@prefix prov: <{PROV}> .\n{BODY}"),
    "trig": ("application/trig", f"PREFIX prov: <{PROV}>\nGRAPH <urn:g> {{ {BODY} }}"),
    "nt": ("application/n-triples", "".join(f"{one} .\n" for one in TRIPLES)),
    "nq": ("application/n-quads", f"{TRIPLES[0]} .\n" + "".join(f"{t} _:g .\n" for t in TRIPLES)),
    "rdf": (
        "application/rdf+xml",
        f"""<?xml version="1.0"?>\n<!-- A note -->
        <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:p="{PROV}">
        <p:Entity rdf:about=""><p:wasAttributedTo rdf:resource="did:web:lab.example"/>
        <p:wasGeneratedBy rdf:nodeID="a"/><p:wasDerivedFrom rdf:resource="NEXT"/></p:Entity>
        </rdf:RDF>""",
    ),
    "html": (
        "text/html",
        f"<!DOCTYPE html><script>1<2</script><SCRIPT Type='Application/LD+JSON'>{JSON_LD}</SCRIPT>",
    ),
}


@pytest.mark.parametrize("suffix", SYNTAXES)
@pytest.mark.parametrize("saved", ["clean", "on Windows"])
def test_a_syntax_is_read_under_any_label(crawl, web, suffix, saved):
    media_type, text = SYNTAXES[suffix]
    text = text.replace("NEXT", end := web.put("/end", entity()))
    if saved == "on Windows":
        text = "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    labels = [
        (f"/a.{suffix}", media_type),
        (f"/A.{suffix.upper()}", "application/octet-stream"),
        ("/b", f"{media_type.upper()}; charset=UTF-8"),
        ("/c", "binary/octet-stream"),
        ("/d.php", "text/html"),
        ("/e.v2", "text/plain"),
        ("/f", "text/turtle"),
        ("/g.json", "application/json"),
    ]
    urls = [web.block(text), *(web.put(path, text, label) for path, label in labels)]
    report = crawl(web.put("/root", entity(*urls)))
    assert passed(report), report.documents
    found = {one.url: one for one in report.documents}
    assert [found[url].triples for url in urls] == [5 if suffix == "nq" else 4] * len(urls)
    assert found[end].depth == 2


def test_files_with_no_facts_are_checked_and_ok(crawl, web, tmp_path):
    files = {
        "a.csv": "a,b\n1,2\n",
        "b.json": {"mail": "@lab"},
        "c.png": b"\x89PNG" + bytes(range(256)) * 3000,
        "d.html": "<html><![odd[ <p>Hello",
        "e.rq": "PREFIX a: <urn:a> SELECT * {}",
        "f.jsonl": '{"to": "@lab"}\n{"to": 2}\n',
        "g": '<?xml version="1.0"?><svg><metadata><rdf:RDF ></rdf:RDF></metadata></svg>',
        "empty": "",
    }
    root = web.folder(tmp_path, {"index.jsonld": entity(*files), **files})
    report = crawl(root)
    assert passed(report), report.documents
    assert [one.kind for one in report.documents] == ["folder", "rdf", *["file"] * len(files)]
    assert report.stored == 1


def test_a_large_download_with_no_facts_is_broken_off(crawl, web):
    video = web.put("/video", bytes(20 << 20), "application/octet-stream")
    assert passed(crawl(web.put("/root", entity(video)), max_bytes=2 << 20))


@pytest.mark.parametrize(
    ("path", "media_type", "body", "cause"),
    [
        ("/a.jsonld", "text/html", "<html>Please log in", "web page with no facts"),
        ("/a", "", JSON_LD[:-9], "Not JSON"),
        ("/a", "", f"// A note\n{JSON_LD}", "Not JSON"),
        ("/a", "", f"```json\n{JSON_LD}\n```", "Not JSON"),
        ("/a", "", JSON_LD.encode("utf-16"), "UTF-16"),
        ("/a.ttl", "", "@prefix a: <urn:a> .\nb:c a a:d .", "line 2"),
        ("/a.rdf", "", "<rdf:RDF ><", "RDF/XML"),
        ("/a.jsonld", "", {"name": "no context"}, "Nothing of it"),
        ("/a.jsonld", "", {"@context": 5}, "Not JSON-LD"),
        ("/a.jsonld", "", {"@context": "/gone"}, "404"),
        ("/a.jsonld", "", {"@context": "http://["}, "URL"),
        ("/a.jsonld", "", {"@context": "ipfs://nonsense"}, "not a CID"),
        ("/a.jsonld", "", {"@context": f"ipfs://{Cid.of(0x55, b'?')}"}, "is missing"),
        ("/a", "text/html", "<script type=application/ld+json>{</script>", "script 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_document_is_unreadable_and_says_why(crawl, web, path, media_type, body, cause):
    report = crawl(web.put("/root", entity(web.put(path, body, media_type))))
    assert (report.complete, report.stored) == (False, 0)
    assert report.documents[1].status == "unreadable"
    assert cause in report.documents[1].reason


def test_odd_links_and_documents_do_not_end_a_crawl(new_site, web):
    links = ["http://xn--/", "http://127.0.0.1:99999/", "http:a", "ipfs://", "ipfs://Qm..."]
    links += [
        web.put("/a", "<html><![odd[ <script type=application/ld+json>", "text/html"),
        web.block(b"\x81" * 5000 + b"\x00", DAG_CBOR),
        web.block(b"\xff\xff", DAG_PB),
        web.put("/deep.jsonld", "[" * 100_000),
        web.redirect("/b", "http://["),
        web.redirect("/loop", "/loop"),
    ]
    client = new_site().client
    begun = client.start_crawl(web.put("/root", entity(*links)), gateways=[web.url])
    report = client.crawl_report(begun.id)
    assert [url for url, status in statuses(report).items() if status == "ok"] == [report.url]
    assert len(report.documents) == len(links) + 1


def test_a_document_past_the_limit_does_not_pass_for_a_file(new_site, web, tmp_path):
    files = {"facts": entity(title="x" * 300_000), "data": {"rows": ["x" * 300_000]}}
    root = web.folder(tmp_path, {"index.jsonld": entity(*files), **files})
    client = new_site({"limits": {"message_bytes": 280_000}}).client
    found = statuses(client.crawl_report(client.start_crawl(root, gateways=[web.url]).id))
    assert (found[f"{root}/facts"], found[f"{root}/data"]) == ("refused", "ok")


def test_a_link_that_is_written_as_text_is_pointed_out(crawl, web):
    report = crawl(web.put("/a", entity(**{"prov:used": f"{web.url}/b"})))
    assert "is text, so it is not followed" in report.documents[0].notes[0]
    assert any("only in part" in line for line in report.summary)


def test_dag_json_and_dag_cbor_cite_by_their_own_links(crawl, web):
    end = web.block(entity())
    link = cbor2.CBORTag(42, b"\0" + bytes(Cid.read(end[7:])))
    middle = web.block(cbor2.dumps(entity(link), canonical=True), DAG_CBOR)
    root = web.block(entity({"/": middle[7:]}), DAG_JSON)
    report = crawl(root)
    assert passed(report)
    assert grades(report) == dict.fromkeys([root, middle, end], "grounded")


@pytest.mark.parametrize("version", [0, 1])
def test_relative_iris_and_contexts_resolve_under_ipfs(crawl, site, web, tmp_path, domain, version):
    files = {
        "context.jsonld": {"@context": CONTEXT},
        "a/first.jsonld": entity("../b/zwölf%20x.jsonld#it", title=domain),
        "b/zwölf x.jsonld": entity("../a/first.jsonld", **{"@id": "#it"}),
    }
    for name in list(files)[1:]:
        files[name]["@context"] = "../context.jsonld"
    folder = web.folder(tmp_path, files)
    block = web.pages[path_of(folder)][2]
    folder = web.keep(Cid.read(folder[7:])._replace(version=version), block)
    report = crawl(f"{folder}/a/first.jsonld")
    assert passed(report), report.documents
    assert report.checked == len(report.documents) == 2
    cited = f"<{folder}/b/zwölf%20x.jsonld#it>"
    assert site.client.ask(
        f"ASK {{ <{report.url}> <{PROV}wasDerivedFrom> {cited} . {cited} a [] }}"
    )


def test_a_web_document_keeps_the_name_by_which_it_is_cited(crawl, site, web):
    web.put("/zw%C3%B6lf", entity())
    web.put("/q?a[]=1|2", entity())
    web.redirect("/raw", "/zwölf".encode().decode("latin-1"))
    report = crawl(web.put("/a", entity("zwölf", web.redirect("/odd", "/q?a[]=1|2"))))
    assert passed(report), report.documents
    assert site.client.ask(f"ASK {{ <{web.url}/zwölf> a <{PROV}Entity> }}")
    assert passed(crawl(f"{web.url}/raw"))


def test_a_root_folder_with_no_index_of_facts_stands_for_its_documents(crawl, web, tmp_path):
    files = {"index.html": "<html>Hello", "A.JSONLD": entity(by=None), "notes.txt": "Hello"}
    report = crawl(root := web.folder(tmp_path, files))
    assert [one.document for one in report.violations] == [f"{root}/A.JSONLD"]


def test_every_byte_of_a_cited_folder_is_checked(crawl, web, tmp_path, domain):
    folder = web.folder(tmp_path, {"deep/rows.csv": domain})
    web.put(path_of(f"ipfs://{Cid.of(0x55, as_bytes(domain))}"), "other bytes")
    assert statuses(crawl(web.block(entity(folder))))[folder] == "corrupt"


def test_the_files_of_fact_claims(crawl, web):
    """They cite public hosts, which a local site does not ask."""
    data = public_data("fact-claims")
    url = web.put("/fact.claims", (data / "fact.claims").read_bytes(), "application/octet-stream")
    (document,) = crawl(web.url).documents
    assert document.status == "unreadable"
    assert "line 23" in document.reason
    assert "--format" not in document.reason

    web.put("/fact.claims", (data / "fact.claims.json").read_bytes(), "text/plain")
    report = crawl(url)
    assert (report.documents[0].status, report.checked) == ("ok", 0)
    assert report.documents[0].triples > 50
    assert any(line.startswith("No node was checked") for line in report.summary)

    report = crawl(web.block((data / "examples/rfc-draft-1.jsonld").read_bytes()))
    assert [one.status for one in report.documents] == ["ok", "refused", "unreadable"]

    report = crawl(web.put("/a", entity()), shapes=data / "shapes.ttl")
    assert [one.path for one in report.violations] == [f"{PROV}generated"]
