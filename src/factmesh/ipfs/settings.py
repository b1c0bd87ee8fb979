"""The `[ipfs]` table of node.toml."""

from typing import Annotated

from msgspec import Meta, Struct


class IpfsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    gateways: Annotated[
        tuple[str, ...], Meta(description="Trustless gateways that blocks are fetched from.")
    ] = ("https://trustless-gateway.link", "https://ipfs.io")
