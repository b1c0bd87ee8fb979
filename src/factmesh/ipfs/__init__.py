"""IPFS: content identifiers."""

from factmesh.ipfs.cid import FILE_CID, file_cid

__all__ = ["FILE_CID", "file_cid"]
