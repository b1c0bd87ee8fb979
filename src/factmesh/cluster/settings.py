"""The `[cluster]` table of node.toml."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from factmesh.assertion import domain_name
from factmesh.errors import BadRequest

FILES = ("credentials", "tls_ca", "tls_certificate", "tls_key")
"""The settings that name a file."""

_URL = re.compile(r"(?:(nats|tls)://)?([^@/\s]+@)?(\[[0-9A-Fa-f:]+\]|[\w.-]+)(?::([0-9]{1,5}))?/?")


def _about(description: str) -> Meta:
    return Meta(description=description)


class ClusterSettings(Struct, frozen=True, forbid_unknown_fields=True):
    nats: Annotated[
        tuple[str, ...], _about("The NATS servers, in place of those that the cluster began with.")
    ] = ()
    credentials: Annotated[str, _about("A NATS .creds file. Paths are from the site's home.")] = ""
    tls_ca: Annotated[
        str, _about("The authority of NATS's certificates, if it is a private one.")
    ] = ""
    tls_certificate: Annotated[str, _about("A client certificate, if NATS asks for one.")] = ""
    tls_key: Annotated[str, _about("The key of that certificate.")] = ""
    domains: Annotated[
        tuple[str, ...], _about("The only domains that this member indexes and runs rules on.")
    ] = ()

    def __post_init__(self) -> None:
        try:
            nats_urls(self.nats)
            for name in self.domains:
                domain_name(name)
        except BadRequest as error:
            raise ValueError(str(error).removesuffix(".")) from None


def nats_urls(written: tuple[str, ...]) -> tuple[str, ...]:
    urls = []
    for text in filter(None, re.split(r"[,\s]+", ",".join(written))):
        if not (match := _URL.fullmatch(text)) or int(match[4] or 0) >= 1 << 16:
            # It is not quoted, as it may hold a password.
            raise BadRequest("Write each NATS server as nats://HOST:PORT or tls://HOST:PORT.")
        urls.append(f"{match[1] or 'nats'}://{match[2] or ''}{match[3]}:{match[4] or 4222}")
    return tuple(urls)
