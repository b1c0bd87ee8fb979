"""The `[crawl]` table of node.toml."""

from msgspec import Struct


class CrawlSettings(Struct, frozen=True, forbid_unknown_fields=True):
    pass
