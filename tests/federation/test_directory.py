"""Profiles, names, catalogues and terms of use, between real daemons."""

import json
from functools import partial

import httpx
import pytest
from rdflib import DCAT, DCTERMS, FOAF, ODRL2, RDF, Graph, Literal, Namespace, URIRef
from rdflib.compare import isomorphic

from factmesh import Client
from factmesh.api.partners.directory import CatalogueEntry, KnownSite, SiteCatalogue
from factmesh.errors import Conflict, NotFound, Refused
from factmesh.federation.directory import dcat
from tests.datasets.steps import wait_for_version
from tests.node.steps import done, refused, share
from tests.support import wait_for

CC_BY = "https://creativecommons.org/licenses/by/4.0/"
CC = Namespace("http://creativecommons.org/ns#")
CC0 = "https://creativecommons.org/publicdomain/zero/1.0/"


def known(site, other):
    return next((one for one in site.client.partners() if one.id == other.id), None)


def wait_for_claim(site, other, name):
    wait_for(name, lambda: (found := known(site, other)) and found.claimed_name == name)


def wait_for_copy(site, cid):
    wait_for("the copy", lambda: site.client.ask(f"ASK {{ GRAPH <ipfs://{cid}> {{ ?s ?p ?o }} }}"))


def listed(site, other):
    return {entry.domain: entry for entry in site.client.catalogue(other).entries}


@pytest.fixture(scope="module")
def chain(sites):
    """The laboratory sends to the utility, which forwards to the regulator."""
    lab, utility, regulator, _ = sites
    done(lab.run("profile", "set", "--name", "North Lab", "--contact", "data@lab.example"))
    utility.client.set_profile(name="Water Utility")
    lab.client.describe_domain("water", title="Wells", description="One\ntwo", licence=CC_BY)
    cid = lab.client.publish({"depth": 1}, domain="water")
    ticket = lab.client.offer(utility.id, "water", purpose="Safety", allow_forwarding=True).ticket
    accepted = utility.run("contract", "accept", ticket)
    wait_for_copy(utility, cid)
    onward = share(utility, regulator, "water", sources="north lab")
    wait_for_copy(regulator, cid)
    return accepted, onward, cid


def test_a_ticket_and_an_acceptance_carry_the_profile(sites, chain):
    lab, utility, regulator, _ = sites
    assert f'{lab.id} (own claim: "North Lab") sends' in chain[0].stderr
    wait_for_claim(lab, utility, "Water Utility")
    wait_for_claim(regulator, lab, "North Lab")
    assert (known(regulator, lab).known_by, known(regulator, lab).contact) == (
        "claim",
        "data@lab.example",
    )


def test_people_see_names_and_programs_see_ids(sites, chain):
    lab, utility, *_ = sites
    query = "SELECT DISTINCT ?s { GRAPH fm:provenance { ?a prov:wasAttributedTo ?s } }"
    asked = "query", query, "--in", "North Lab/water"
    assert done(utility.run(*asked)).splitlines()[1] == f'{lab.id} (own claim: "North Lab")'
    assert done(utility.run(*asked, "--format", "csv")).split() == ["s", lab.id]
    contracts = json.loads(done(utility.run("contract", "list", "--json")))
    assert contracts[0]["partner"] == lab.id
    refused(utility.run("contract", "offer", "--to", "Nobody", "--domain", "d"), "known name")


def test_a_look_alike_is_flagged_and_selects_no_site(sites, chain):
    lab, utility, _, other = sites
    (warning,) = utility.client.offer("North Lab", "none", dry_run=True).warnings[1:]
    assert f"only the claim of {lab.id}" in warning
    share(other, utility, "other")
    for name in ("N\u043erth  Lab", "North Lab"):
        other.client.set_profile(name=name)
        wait_for_claim(utility, other, name)
        assert known(utility, other).resembles == (lab.id,)
        assert known(utility, other).label.startswith("LOOK-ALIKE, own claim")
        for typed in (name, "North Lab"):
            with pytest.raises(Refused, match="ambiguous or a look-alike"):
                utility.client.offer(typed, "d")

    done(utility.run("partner", "name", lab.id, "North Lab"))
    offered = utility.client.offer("north lab", "none")
    assert (utility.client.end(offered.id).partner, len(offered.warnings)) == (lab.id, 1)
    shown = done(utility.run("partner", "list"))
    assert f"{lab.id} (North Lab)" in shown
    assert "self" in next(line for line in shown.splitlines() if utility.id in line).split()
    assert f'{other.id} (LOOK-ALIKE, own claim: "North Lab")' in shown
    with pytest.raises(Conflict):
        utility.client.name_partner(other.id, "NORTH LAB")
    utility.client.name_partner(lab.id, None)
    other.client.set_profile(name="Other")
    wait_for_claim(utility, other, "Other")


def test_a_limited_token_learns_only_of_its_sources(sites, chain):
    lab, utility, *_ = sites
    for right, expected in (("read", {utility.id, lab.id}), ("publish", {utility.id})):
        domain = "North Lab/water" if right == "read" else "own"
        secret = utility.client.create_token(right, right, domains=domain).secret
        with Client(utility.home.path, token=secret) as limited:
            assert {site.id for site in limited.partners()} == expected
    with Client(utility.home.path, token=secret) as limited, pytest.raises(Refused, match="known"):
        limited.partners(site="North Lab")


def test_a_purpose_and_a_licence_pass_down_the_chain(sites, chain):
    lab, utility, regulator, other = sites
    terms = regulator.client.contract(chain[1]).terms
    assert 'The assertions may be used only for the purpose "Safety".' in terms
    assert f"By the terms of {lab.id}, those in water are under the licence <{CC_BY}>." in terms
    for changed in ({"purpose": "Marketing"}, {"licence": CC0}):
        with pytest.raises(Refused, match="passes down the chain"):
            utility.client.offer(other.id, "water", sources=lab.id, **changed)

    def sent(**use):
        return utility.client.offer(other.id, "copies", dry_run=True, **use).would_send

    utility.client.republish(chain[2], domain="copies")
    assert [sent(), sent(purpose="Safety"), sent(licence=CC_BY)] == [0, 0, 0]
    assert sent(purpose="Safety", licence=CC_BY) == 1


def test_terms_that_would_mislead_are_refused(sites, chain):
    lab, utility, *_ = sites
    for domains, terms, words in (
        (["water", "unlicensed"], {}, "Offer them separately"),
        ("d", {"licence": "CC BY"}, "not an IRI"),
        ("d", {"purpose": "a\nIt is free."}, "control code"),
        ("d", {"purpose": "Safety", "allow_public": True}, "cannot be made public"),
    ):
        with pytest.raises(Refused, match=words):
            lab.client.offer(utility.id, domains, **terms)


def test_the_terms_as_odrl(sites, chain):
    lab, utility, regulator, _ = sites
    printed = done(regulator.run("contract", "show", chain[1], "--odrl"))
    graph = Graph().parse(data=printed, format="json-ld")
    policy = graph.value(None, RDF.type, ODRL2.Agreement)
    rules = {
        kind: graph.value(policy, kind, any=False)
        for kind in (ODRL2.permission, ODRL2.prohibition, ODRL2.obligation)
    }
    actions = [set(graph.objects(rule, ODRL2.action)) for rule in rules.values()]
    passing_on = {ODRL2.distribute, ODRL2.grantUse, CC.Distribution, CC.Sharing}
    assert actions == [{ODRL2.use}, passing_on, {ODRL2.delete}]
    deleted = graph.value(rules[ODRL2.obligation], ODRL2.target)
    assert (deleted, RDF.type, ODRL2.AssetCollection) in graph
    assert graph.value(deleted, ODRL2.source) == URIRef(f"{lab.id}/water")
    assert graph.value(deleted, ODRL2.refinement / ODRL2.rightOperand).endswith("PurgeAtSource")
    use = rules[ODRL2.permission]
    assert [
        str(graph.value(use, term))
        for term in (ODRL2.assigner, ODRL2.assignee, ODRL2.target, DCTERMS.license)
    ] == [utility.id, regulator.id, f"{lab.id}/water", CC_BY]
    assert set(graph.objects(graph.value(use, ODRL2.constraint))) == {
        ODRL2.purpose,
        ODRL2.eq,
        Literal("Safety"),
    }
    forwardable = Graph().parse(data=utility.client.odrl(done(chain[0])), format="json-ld")
    assert (None, ODRL2.leftOperand, ODRL2.recipient) in forwardable
    terms = {term for triple in graph + forwardable for term in triple}
    assert all(term in ODRL2 for term in terms if term.startswith(str(ODRL2)))


def test_a_catalogue_lists_only_what_is_public_or_for_the_reader(sites, chain):
    lab, utility, _, stranger = sites
    address = lab.client.status().address
    with pytest.raises(Refused, match="lists nothing"):
        stranger.client.catalogue(address)
    with pytest.raises(NotFound, match="sent no catalogue"):
        stranger.client.catalogue(lab.id)
    with httpx.Client(base_url=lab.home.api_url(), trust_env=False) as portal:
        assert portal.get("/catalogue").status_code == 404
        lab.client.describe_domain("secret", title="Staff")
        lab.client.describe_domain("air", title='"Air" <b>&', licence=CC0)
        done(lab.run("domain", "describe", "soil", "--list-for", "Water Utility"))
        lab.client.open_domain("air")
        wait_for(
            "the change", lambda: set(listed(utility, "North Lab")) == {"water", "soil", "air"}
        )
        assert set(listed(utility, address)) == {"water", "soil", "air"}
        assert set(listed(stranger, address)) == {"air"}
        assert "Wells" in done(utility.run("catalogue", "North Lab"))
        replies = [
            portal.get("/catalogue", headers={"Accept": kind})
            for kind in ("application/ld+json", "text/turtle", "application/rdf+xml")
        ]
    graphs = [
        Graph().parse(data=r.content, format=r.headers["Content-Type"].split(";")[0])
        for r in replies
    ]
    for graph in graphs:
        graph.remove((None, DCTERMS.issued, None))
        assert isomorphic(graph, graphs[0])
    catalogue = graph.value(None, RDF.type, DCAT.Catalog)
    (dataset,) = graph.objects(catalogue, DCAT.dataset)
    assert graph.value(catalogue, DCTERMS.publisher / FOAF.name) == Literal("North Lab")
    assert graph.value(dataset, DCTERMS.title) == Literal('"Air" <b>&')
    assert graph.value(dataset, DCAT.distribution / DCTERMS.license) == URIRef(CC0)
    access = graph.value(dataset, DCAT.distribution / DCAT.accessURL)
    assert httpx.get(str(access), trust_env=False).json()["by"] == lab.id

    subscribed = stranger.client.subscribe(address, "air")
    assert f"The assertions are under the licence <{CC0}>." in subscribed.terms
    assert known(stranger, lab).name == "North Lab"
    lab.client.close_domain("air")
    lab.client.describe_domain("soil", unlist_for=utility.id)
    wait_for("the change", lambda: set(listed(utility, lab.id)) == {"water"})
    private = Graph().parse(data=utility.client.dcat(lab.id, format="turtle"))
    assert (URIRef(f"{lab.id}/water"), DCTERMS.description, Literal("One\ntwo")) in private
    assert (None, DCAT.accessURL, URIRef(lab.id)) not in private


def test_a_profile_outlasts_a_stolen_key(sites, chain):
    lab, utility, regulator, _ = sites
    lab.client.rotate_key(stolen=True)
    lab.client.set_profile(url="http://lab.example/")
    for site in (utility, regulator):
        wait_for("the profile", lambda site=site: known(site, lab).url == "http://lab.example/")
        assert known(site, lab).name == "North Lab"


def test_a_view_of_a_partners_dataset_keeps_its_purpose_and_licence(sites, chain):
    lab, utility, _, other = sites
    cid = lab.client.sync_dataset("water/wells", "id,owner\n1,Ash\n2,Birch\n", key="id").cid
    wait_for_version(utility, "water/wells", cid)
    utility.client.view_dataset("owners/wells", "water/wells", columns="owner")
    utility.client.view_dataset("again/wells", "owners/wells")

    for domain in ("owners", "again"):
        offer = partial(utility.client.offer, other.id, domain, dry_run=True)
        for use in ({}, {"purpose": "Marketing", "licence": CC_BY}, {"purpose": "Safety"}):
            assert offer(**use).would_send == 0
        assert offer(purpose="Safety", licence=CC_BY).would_send == 3


@pytest.mark.parametrize("allow_public", [False, True])
def test_opening_a_partners_domain_reveals_only_what_may_be_public(sites, chain, allow_public):
    lab, utility, _, stranger = sites
    domain = f"visits-{allow_public:d}"
    share(lab, utility, domain, allow_forwarding=True, allow_public=allow_public)
    said = utility.run("domain", "open", domain, "--source", "North Lab").stderr
    assert ("nothing of it is served" not in said) == allow_public
    address = utility.client.status().address
    contract = stranger.client.subscribe(address, domain, source=lab.id).id
    wait_for_copy(utility, cid := lab.client.publish({"n": 1}, domain=domain))
    lab.client.purge(cid)
    wait_for("the purge", lambda: utility.client.standing(cid).purged_by_source)
    wait_for("the feed", lambda: utility.client.contract(contract).lag == 0)

    with utility.http() as http:
        assert (domain in http.get("/catalogue").text) == allow_public
        listed = [one.removeprefix("ipfs://") for one in http.get("/fact.claims").json()["members"]]
    assert any(cid.encode() in utility.client.get(one) for one in listed) == allow_public
    assert (stranger.client.contract(contract).delivered > 0) == allow_public
    wait_for("the report", lambda: len(lab.client.purge_status(cid).holders) > 1)
    if not allow_public:
        utility.client.approve_erasure(cid)
        wait_for("the confirmation", lambda: lab.client.purge_status(cid).complete)
    utility.client.close_domain(domain, source=lab.id)


@pytest.mark.parametrize("url", [None, "https://lab.example/"])
def test_a_partners_domain_is_reached_by_its_home_page_if_it_has_one(url):
    site = KnownSite("did:key:z", None, None, None, url=url)
    catalogue = SiteCatalogue(site, "2027-01-01T00:00:00Z", (CatalogueEntry(site.id, "air"),))
    graph = Graph().parse(data=dcat.document(catalogue, "text/turtle"))
    found = [graph.value(one, DCAT.accessURL) for one in graph.objects(None, DCAT.distribution)]
    assert found == ([URIRef(url)] if url else [])
