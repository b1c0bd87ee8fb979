"""Looking through what a site holds: its domains, pages of assertions, and one's whole record.

All of it is read in a thread, on a connection of its own, so a steward never holds up delivery.
"""

from factmesh.node.browsing.catalogue import Catalogue

__all__ = ["Catalogue"]
