"""The SPARQL endpoint, through stock clients and with a token that is limited to one domain."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from rdflib import Graph, Literal, URIRef
from rdflib.plugins.stores.sparqlstore import SPARQLStore

from tests.node.steps import EX, message

HERE = Path(__file__).parent
VALUES = ["Nørre Å", 'two\n"lines"']
SELECT = f"SELECT ?v {{ ?s <{EX}value> ?v }} ORDER BY ?v"
ASK = f"ASK {{ <{EX}s> ?p ?o }}"
CONSTRUCT = "CONSTRUCT { ?s ?p ?o } WHERE { ?s ?p ?o }"


@pytest.fixture(scope="module")
def endpoint(module_site):
    site = module_site()
    cid = site.client.publish(message(f"{EX}s", VALUES), domain="water")
    site.client.publish(message(f"{EX}s", "private"), domain="pay")
    token = site.client.create_token("analyst", "read", domains="water").secret
    return f"{site.home.api_url()}/sparql", token, cid


@pytest.mark.parametrize("method", ["GET", "POST", "POST_FORM"])
@pytest.mark.parametrize("results", ["xml", "json"])
@pytest.mark.parametrize("scheme", ["bearer", "password"])
def test_rdflib(endpoint, method, results, scheme):
    url, token, cid = endpoint
    ways = {
        "bearer": {"headers": {"Authorization": f"Bearer {token}"}},
        "password": {"auth": ("token", token)},
    }
    store = SPARQLStore(url, method=method, returnFormat=results, **ways[scheme])
    for name in ("urn:x-rdflib:default", f"ipfs://{cid}"):
        graph = Graph(store, URIRef(name))
        assert [str(row.v) for row in graph.query(SELECT)] == VALUES
        assert graph.query(ASK).askAnswer
        assert set(graph.objects(URIRef(f"{EX}s"))) == set(map(Literal, VALUES))
        assert len(graph) == 2
        if results == "xml":  # With "json", rdflib accepts no format of a graph.
            assert len(graph.query(CONSTRUCT).graph) == 2


def test_rdflibs_graph_with_no_name_is_the_default_graph(endpoint):
    url, token, _ = endpoint
    graph = Graph(SPARQLStore(url, auth=("token", token)))
    assert [str(row.v) for row in graph.query(SELECT)] == VALUES
    assert len(graph) == 2


def node(script, *arguments):
    if not shutil.which("node") or not (HERE / "node_modules" / "@comunica").exists():
        pytest.skip("Node.js or Comunica is missing; `make test` installs Comunica")
    done = subprocess.run(["node", HERE / script, *arguments], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_comunica(endpoint):
    answers = node("comunica.js", *endpoint[:2], SELECT, ASK, CONSTRUCT)
    assert answers == [{"select": VALUES, "ask": True, "construct": VALUES}] * 2


def test_comunicas_command(endpoint):
    url, token, _ = endpoint
    source = url.replace("://", f"://token:{token}@")
    rows = node(
        "node_modules/.bin/comunica-sparql", source, SELECT, "-t", "application/sparql-results+json"
    )
    assert [row["v"]["value"] for row in rows["results"]["bindings"]] == VALUES
