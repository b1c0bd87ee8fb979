"""The site as an IPFS node: the operator's files, what anyone may have, and pins on a Kubo."""
