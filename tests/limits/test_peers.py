"""How long a node waits for a caller that has begun like another node."""

import contextlib
import time
from contextlib import ExitStack

import pytest

from tests.limits.capped import cap, connect


@pytest.mark.long
@pytest.mark.parametrize("without", [(), ("cluster_secret_file",)], ids=["secret", "no secret"])
def test_a_caller_has_ten_seconds_to_say_which_node_it_is(make_secured, without):
    cluster = make_secured(size=1, without=without)
    cluster.start()
    cap(cluster).wait_healthy()
    with ExitStack() as stack:
        caller = connect(stack, cluster.brokers, tls=cluster.admin.credentials.tls)
        began = time.monotonic()
        caller.sendall(b"TLOG")
        with contextlib.suppress(ConnectionError):
            assert caller.recv(1) == b""
        # Load can only make it later.
        assert 9.9 < time.monotonic() - began < 20
