"""factmesh with two planted faults. It takes Python's arguments: `-m factmesh ...`."""

import runpy
import sys

from factmesh.node.api.authorization import Rights
from factmesh.store import Objects

Objects.detach = lambda *_, **__: None  # A purge leaves the attachment on disk.
Rights.covers = lambda *_: True  # A limited token reads any assertion by its CID.

del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__")
