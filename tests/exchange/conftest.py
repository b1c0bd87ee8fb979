from tests.node.conftest import site

__all__ = ["site"]
