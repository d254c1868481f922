"""New certificates and a new cluster secret, while the cluster keeps serving."""

import shutil

import pytest

from tests.security.secured import PASSWORDS, TLS, make_files
from tinylog_raft import Client, errors
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.long
def test_certificates_from_a_new_ca_need_no_restart(make_secured, tmp_path):
    def is_served(node, ca):
        try:
            return AdminClient(
                [node.address], 5, Credentials(ca, "read", PASSWORDS["read"])
            ).status()
        except errors.UnavailableError:
            return False

    with make_secured() as cluster:
        files, new = cluster.files, make_files(tmp_path / "new")
        old_ca, pids = shutil.copy(files.tls_ca, tmp_path / "old"), [n.pid for n in cluster.nodes]
        shutil.copy(new.tls_cert, files.tls_cert)  # Its key is not there yet.
        for node in cluster.nodes:
            wait_for(lambda n=node: is_served(n, old_ca) and "as they were" in n.log(), "a warning")
        shutil.copy(new.tls_key, files.tls_key)
        shutil.copy(new.tls_ca, files.tls_ca)
        for node in cluster.nodes:
            wait_for(lambda node=node: is_served(node, new.tls_ca), "the new certificate")
            assert not is_served(node, old_ca)
        assert [node.pid for node in cluster.nodes] == pids

        # The other two nodes have to trust a node that restarts, and to forward to a leader.
        cluster.admin.credentials.tls.load_verify_locations(new.tls_ca)
        cluster.nodes[0].restart()
        cluster.wait_healthy()
        for node in range(3):
            sent = cluster.call("POST", "/v1/topics/log/records", "write", body="x", node=node)
            assert sent.status == 200


@pytest.mark.long
def test_the_secret_changes_one_node_at_a_time(make_secured, tmp_path):
    (new := tmp_path / "new").write_text("a new secret, long enough")
    with (
        make_secured(without=TLS) as cluster,
        Client(cluster.brokers, **cluster.arguments("write")) as log,
    ):
        old, offsets = cluster.files.cluster_secret_file, []
        for also in (old, ""):
            for node in cluster.nodes:
                secrets = {"cluster_secret_file": str(new), "old_cluster_secret_file": str(also)}
                node.settings = node.settings | secrets
                node.restart()
                cluster.wait_healthy()
                offsets.append(log.append("log", b"x").offset)
        assert offsets == list(range(6))
        assert "cluster secret" not in cluster.logs(10_000)
        node.settings = node.settings | {"cluster_secret_file": str(old)}
        node.restart()
        wait_for(lambda: "another cluster secret" in node.log(), "the refusal")
