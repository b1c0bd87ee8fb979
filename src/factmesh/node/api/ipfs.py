"""IPFS."""

from factmesh.node.api.boundary import Handler

ROUTES: list[tuple[str, str, Handler]] = []
