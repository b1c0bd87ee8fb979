"""IPFS: CIDs, blocks, files and folders, CARs, and the sources that blocks come from."""

from factmesh.ipfs.cid import FILE_CID, BadBlock, Cid, MissingBlock, file_cid

__all__ = ["FILE_CID", "BadBlock", "Cid", "MissingBlock", "file_cid"]
