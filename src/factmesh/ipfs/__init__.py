"""IPFS: CIDs, blocks, files and folders, CARs, and the sources that blocks come from.

`nodes`, and all that builds on it, takes its message types from libp2p, which is slow to import.
So only the CIDs are exported here.
"""

from factmesh.ipfs.cid import FILE_CID, BadBlock, Cid, MissingBlock, file_cid

__all__ = ["FILE_CID", "BadBlock", "Cid", "MissingBlock", "file_cid"]
