"""The `[ndn]` table of node.toml."""

from typing import Annotated

from msgspec import Meta, Struct


class NdnSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: Annotated[bool, Meta(description="Whether the site is an NDN producer.")] = False
