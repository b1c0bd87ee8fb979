"""The version that is installed. The top package has it too, but imports the client."""

from importlib.metadata import version

VERSION = version("factmesh")
