"""Links that lack percent-encoding, and the patches that `--repair` suggests."""

import json
import subprocess

import pytest

from factmesh.crawler.repair.editing import _file_name
from tests.crawler.mocks import CONTEXT, PROV, entity, passed, statuses
from tests.node.steps import refused

SOUND = "Complete, and it conforms."
BY_LAB = {"@id": "#run", "prov:wasAssociatedWith": {"@id": "did:web:lab.example"}}


def values(site, domain, name):
    graph = f'GRAPH <urn:factmesh:provenance> {{ ?g <urn:factmesh:domain> "{domain}" }}'
    rows = site.client.query(f"SELECT ?o {{ {graph} GRAPH ?g {{ ?s <{PROV}{name}> ?o }} }}")
    return sorted(str(row["o"]) for row in rows)


def apply(diff, folder):
    subprocess.run(["git", "apply", "-p1"], input=diff.encode(), cwd=folder, check=True)


@pytest.mark.parametrize(
    "document",
    [
        entity({"@id": "my file.txt"}),
        entity({"@list": ["my file.txt#row=1"]}),
        entity(None, **{"@reverse": {"from": {"@id": "my file.txt"}}}),
        {"@context": CONTEXT, "@graph": [entity(None, **{"@id": "my file.txt"})]},
    ],
)
def test_a_link_with_a_space_is_followed(crawl, web, document):
    root, file = web.put("/a", document), f"{web.url}/my%20file.txt"
    assert statuses(report := crawl(root)) == {root: "ok", file: "missing"}
    assert (report.complete, report.stored) == (False, 0)
    web.put("/my%20file.txt", "rows", "text/plain")
    assert (crawl(root).summary[0], statuses(crawl(root))[file]) == (SOUND, "ok")


def test_an_entity_with_a_space_in_its_name_is_validated(crawl, web):
    file = web.put("/100%25%20b.csv", "rows", "text/csv")
    report = crawl(web.put("/a", entity({"@id": "100% b.csv", "@type": "prov:Entity"})))
    assert (report.complete, {one.focus for one in report.violations}) == (True, {file})


def test_no_guess_is_stored(crawl, site, web, domain):
    here = web.put("/is%20here", "rows", "text/plain")
    web.put("/Jane%20Doe", "Any path gets a page.", "text/plain")
    more = {"prov:actedOnBehalfOf": {"@id": "Jane Doe"}}
    orphan = web.put("/b", entity(None, by=None, madeBy=BY_LAB))
    report = crawl(web.put("/a", entity("is here", "is gone", "b", **more)), repair=True)
    assert (report.complete, report.stored, len(report.patches)) == (False, 1, 2)
    assert values(site, domain, "wasDerivedFrom") == [orphan, here]
    assert values(site, domain, "actedOnBehalfOf") == []
    assert len(values(site, domain, "wasAttributedTo")) == 1


def test_a_folder_conforms_once_its_patch_is_applied(crawl, site, web, tmp_path, domain):
    index = entity("my notes.ttl", "Rows.csv#row=2", "sub/b.nt", title="Rows.csv", by=None)
    turtle = f"""@prefix p: <{PROV}> . # {domain}\r
        <> a p:Entity ; p:wasGeneratedBy [ p:wasAssociatedWith <did:web:b.example> ] ;\r
        p:used <rows.csv> ."""
    triples = f"""<urn:b> <http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <{PROV}Entity> .
        <urn:run> <{PROV}generated> <urn:b> .
        <urn:b> <http://purl.org/dc/terms/creator> <did:web:c.example> .\n"""
    files = {"index.jsonld": json.dumps(index | {"madeBy": BY_LAB}, indent=2)}
    files |= {"my notes.ttl": turtle, "sub/b.nt": triples, "data/rows.csv": domain}
    root, patch = web.folder(folder := tmp_path / "crate", files), tmp_path / "fix.patch"
    refused(site.run("crawl", root, "--patch", patch), "--repair", status=2)
    result = site.run("crawl", root, "--gateway", web.url, "--repair", "--patch", patch)
    assert (result.returncode, result.stdout.count("Suggestion: ")) == (1, 3), result.stderr
    assert "by hand" not in result.stdout
    apply(patch.read_bytes().decode(), folder)
    report = crawl(web.add(folder), repair=True)
    assert (report.summary[0], report.patches) == (SOUND, [])
    mended = json.loads((folder / "index.jsonld").read_text())
    assert mended["from"] == ["my%20notes.ttl", "data/rows.csv#row=2", "sub/b.nt"]
    assert mended["title"] == "Rows.csv"
    agents = [f"did:web:{name}.example" for name in ("b", "c", "lab")]
    assert values(site, domain, "wasAttributedTo") == agents


def test_a_crates_moved_part_and_other_secondary_links_are_patched(crawl, web, tmp_path, domain):
    def crate(rows, notes):
        described = {"@id": rows, "http://schema.org/name": "Rows"}
        root = entity(see=notes, **{"http://schema.org/hasPart": {"@id": rows}})
        return {"@context": root.pop("@context"), "@graph": [root, described]}

    files = {"ro-crate-metadata.json": json.dumps(crate("rows.csv", "notes.txt"), indent=2)}
    files |= {"data/rows.csv": domain, "doc/notes.txt": domain}
    report = crawl(web.folder(folder := tmp_path / "crate", files), secondary=True, repair=True)
    (patch,) = report.patches
    assert not report.complete
    apply(patch.diff, folder)
    mended = json.loads((folder / "ro-crate-metadata.json").read_text())
    assert mended == crate("data/rows.csv", "doc/notes.txt")
    assert crawl(web.add(folder), secondary=True).complete


def test_links_on_the_web_are_moved_only_where_that_is_clear(crawl, web, tmp_path):
    for path in ("/new/a", "/new/b", "/new/c.csv", "/one/d.csv", "/two/d.csv", "/new/e.csv"):
        web.put(path, "rows", "text/plain")
    web.put("/a", status=301, Location="/step")
    web.put("/step", status=308, Location="/new/a")
    web.redirect("/b", "/step")
    web.put("/e.csv", status=500)
    kept = ["b", "new/c.csv", "d.csv", "one/d.csv", "two/d.csv", "e.csv", "new/e.csv"]
    (tmp_path / "root").write_text(text := json.dumps(entity(f"{web.url}/a", "c.csv", *kept)))
    root = web.put("/root", text)
    assert crawl(root).patches == []
    (patch,) = crawl(root, repair=True).patches
    apply(patch.diff, tmp_path)
    mended = json.loads((tmp_path / "root").read_text())["from"]
    assert mended == [f"{web.url}/new/a", "new/c.csv", *kept]


def test_an_unclear_attribution_is_not_suggested_and_an_unclear_edit_is_not_made(crawl, web):
    two = {"prov:wasAssociatedWith": [{"@id": "did:web:a.example"}, {"@id": "did:web:b.example"}]}
    report = crawl(web.put("/a", entity(None, by=None, madeBy=two)), repair=True)
    assert (passed(report), report.patches) == (False, [])
    aliased = entity(None, by=None, madeBy=BY_LAB, **{"@context": CONTEXT | {"self": "@id"}})
    aliased["self"] = aliased.pop("@id")
    report = crawl(web.put("/a", aliased), repair=True)
    (patch,) = report.patches
    assert "--patch" not in " ".join(report.summary)
    assert (patch.diff, "by hand" in patch.changes[0]) == ("", True)


def test_a_diff_names_no_file_outside_the_folder():
    name = _file_name("https://h/%2e%2E/..%2Fa/b%0A+++%20c/d%20e?q=/..")
    assert name == "h/%2E%2E/..%2Fa/b%0A+++%20c/d e"


@pytest.mark.parametrize(
    ("name", "path", "link"),
    [
        ("rain data.csv", "raw/rain data.csv", "raw/rain%20data.csv"),
        ("run #1.csv", "run #1.csv", "run%20%231.csv"),
        ("run#1 b.csv", "raw/run#1 b.csv", "raw/run%231%20b.csv"),
    ],
)
def test_a_described_file_with_an_unencoded_name_is_patched(crawl, web, tmp_path, name, path, link):
    def index(cited):
        file = {"@id": cited, "title": name}
        return {"@context": CONTEXT, "@graph": [entity(None, see=cited), file, entity(cited)]}

    root = web.folder(tmp_path, {"index.jsonld": index(name), path: "rows"})
    (patch,) = crawl(root, repair=True).patches
    apply(patch.diff, tmp_path)
    assert json.loads((tmp_path / "index.jsonld").read_text()) == index(link)
    assert crawl(web.add(tmp_path)).summary[0] == SOUND


def test_a_space_in_a_turtle_link_is_patched(crawl, web, tmp_path):
    def text(*links):
        return f"""# It's <a b>.\n<> <urn:title> "<a b>", '''"\n<a b>''' ;
            <{PROV}used> <{links[0]}>, <{links[1]}> .\n"""

    files = {
        "index.ttl": text("my data.csv#row=1", "run #1.csv"),
        "my data.csv": "",
        "run #1.csv": "",
    }
    (patch,) = crawl(web.folder(tmp_path, files), repair=True).patches
    apply(patch.diff, tmp_path)
    assert (tmp_path / "index.ttl").read_text() == text("my%20data.csv#row=1", "run%20%231.csv")
    assert passed(crawl(web.add(tmp_path)))
    broken = web.put("/a.ttl", text("a b", "c") + "More", "text/turtle")
    assert crawl(broken, repair=True).patches == []
