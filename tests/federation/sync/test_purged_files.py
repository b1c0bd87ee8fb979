"""A file is sent once a session, and the subscriber may have purged it when it is named again."""

import pytest

from tests.federation.steps import settled, wait_for_state
from tests.node.steps import contract, done, fresh, message, share


@pytest.mark.parametrize("renewed", [False, True])
def test_a_file_of_a_purged_assertion_still_comes_with_another(sites, domain, renewed):
    a, b, *_ = sites
    name, file = share(a, b, domain), a.client.add_object(domain.encode(), "map")
    wait_for_state(b, first := a.client.publish(message(fresh()), domain=domain, attach=[file]))
    b.client.purge(first)
    if renewed:  # The new contract brings the purged assertion again, with its file.
        done(a.run("contract", "end", name))
        name = share(a, b, domain)
    settled(a, name)
    second = a.client.publish(message(fresh()), domain=domain, attach=[file])
    settled(a, name)
    assert contract(b, name).refused == 0
    assert done(b.run("get", second, "--attachment", "map")) == domain
