"""Within a run, the same bytes are signed once and verified once."""

from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

from nacl import bindings

from tests.interop import stranger_evidence

_PURE = (
    (bindings, "crypto_sign"),
    (bindings, "crypto_sign_open"),
    (stranger_evidence, "keys_of"),
    (stranger_evidence, "keys_in"),
    (stranger_evidence, "signs"),
)


@contextmanager
def cached_signatures():
    with ExitStack() as stack:
        for module, name in _PURE:
            stack.enter_context(patch.object(module, name, cache(getattr(module, name))))
        yield
