"""A site's catalogue as DCAT 3. Each domain is a `dcat:Dataset`."""

import re
from typing import Any

import msgspec
import pyoxigraph as ox

from factmesh.api.partners.directory import CatalogueEntry, SiteCatalogue
from factmesh.assertion import quads
from factmesh.formats import media_types

_PREFIXES = {
    "dcat": "http://www.w3.org/ns/dcat#",
    "dct": "http://purl.org/dc/terms/",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "vcard": "http://www.w3.org/2006/vcard/ns#",
    "xsd": quads.XSD,
}
_ACCESS = "http://publications.europa.eu/resource/authority/access-right/"
_EMAIL = re.compile(r"(?:mailto:)?([\w.+-]+@[\w.-]+)", re.ASCII)


def _link(iri: str | None) -> dict[str, str] | None:
    return {"@id": iri} if iri else None


def _node(iri: str | None, kind: str, members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {"@id": iri, "@type": kind, **members}.items() if value}


def _dataset(entry: CatalogueEntry, publisher: str, access: str | None) -> dict[str, Any]:
    iri = f"{entry.source}/{entry.domain}"
    served = {"dcat:accessURL": _link(access), "dct:license": _link(entry.licence)}
    return _node(
        iri,
        "dcat:Dataset",
        {
            "dct:identifier": iri,
            "dct:title": entry.title or entry.domain,
            "dct:description": entry.description,
            "dct:creator": _link(entry.source),
            "dct:publisher": _link(publisher),
            "dct:license": _link(entry.licence),
            "dct:accessRights": _link(_ACCESS + ("PUBLIC" if entry.public else "RESTRICTED")),
            "dcat:distribution": access and _node(None, "dcat:Distribution", served),
        },
    )


def document(catalogue: SiteCatalogue, media_type: str, base: str | None = None) -> bytes:
    """The catalogue as RDF. `base` is the site's URL, if it serves the domains there."""
    site = catalogue.publisher
    name, email = site.claimed_name, _EMAIL.fullmatch(site.contact or "")
    contact = {"vcard:fn": site.contact, "vcard:hasEmail": _link(email and f"mailto:{email[1]}")}
    agent = {"foaf:name": name, "foaf:homepage": _link(site.url)}
    about = "The domains of signed RDF assertions that this site offers."
    if catalogue.omitted:
        about += f" Another {catalogue.omitted:,} are not listed."
    access = f"{base}fact.claims" if base else site.url
    members = {
        "dct:title": f"Catalogue of {name or site.id}",
        "dct:description": about,
        "dct:issued": {"@value": catalogue.issued, "@type": "xsd:dateTime"},
        "dct:publisher": _node(site.id, "foaf:Agent", agent),
        "dcat:contactPoint": site.contact and _node(None, "vcard:Kind", contact),
        "dcat:dataset": [_dataset(entry, site.id, access) for entry in catalogue.entries],
    }
    iri = f"{base}catalogue" if base else f"{site.id}#catalogue"
    data = msgspec.json.encode({"@context": _PREFIXES, **_node(iri, "dcat:Catalog", members)})
    if media_type == media_types.JSON_LD:
        return msgspec.json.format(data)
    syntax = ox.RdfFormat.TURTLE if media_type == media_types.TURTLE else ox.RdfFormat.RDF_XML
    return quads.convert(data, ox.RdfFormat.JSON_LD, syntax, prefixes=_PREFIXES)
