"""Answers that a real node cannot be made to give on cue. The CLI's tests cover the rest."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tinylog_raft import errors
from tinylog_raft.client.admin import AdminClient

HANG_UP = None
UNAVAILABLE = 503, {"error": "unavailable", "message": "no quorum"}


@pytest.fixture
def scripted():
    """Starts a server that gives these answers in turn, and then repeats the last."""
    servers = []

    def start(*answers):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer = 200, {}
                if self.path != "/healthz":
                    answer = answers[min(len(requests), len(answers) - 1)]
                    requests.append(f"{self.command} {self.path}")
                if answer is not HANG_UP:
                    self.send_response_only(answer[0])
                    self.end_headers()
                    self.wfile.write(json.dumps(answer[1]).encode())

            do_GET = do_POST = do_DELETE = respond

        server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        servers.append(server)
        return f"127.0.0.1:{server.server_port}", requests

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_change_is_never_handed_to_a_silent_node(scripted):
    address, requests = scripted((200, {}))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        AdminClient([f"127.0.0.1:{silent.getsockname()[1]}", address]).delete_topic("a/b c")
        with silent.accept()[0] as connection:
            assert connection.recv(1000).startswith(b"GET /healthz ")
    assert requests == ["DELETE /v1/topics/a%2Fb%20c"]


def test_only_silent_nodes_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        admin = AdminClient([f"127.0.0.1:{silent.getsockname()[1]}"], timeout_s=0.2)
        with pytest.raises(errors.UnavailableError, match="no answer"):
            admin.status()


def test_a_change_whose_answer_is_lost_is_not_repeated(scripted):
    address, requests = scripted(HANG_UP, (201, {}))
    with pytest.raises(errors.UnknownOutcomeError):
        AdminClient([address]).create_topic("orders")
    assert len(requests) == 1


def test_a_read_whose_answer_is_lost_is_repeated(scripted):
    address, _ = scripted(HANG_UP, (200, {"healthy": True}))
    assert AdminClient([address]).status() == {"healthy": True}


def test_a_node_without_a_quorum_is_passed_over(scripted):
    isolated, _ = scripted(UNAVAILABLE)
    connected, _ = scripted((201, {"name": "orders"}))
    assert AdminClient([isolated, connected]).create_topic("orders") == {"name": "orders"}


def test_at_the_timeout_the_clusters_own_reason_is_given(scripted):
    address, _ = scripted(UNAVAILABLE)
    with pytest.raises(errors.UnavailableError, match="no quorum"):
        AdminClient([address], timeout_s=2).create_topic("orders")


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        ((409, {"error": "topic_exists", "message": "taken"}), errors.TopicExistsError, "taken"),
        ((400, {"error": "from_the_future", "message": "new"}), errors.TinylogError, "new"),
        ((404, "Not Found"), errors.TinylogError, "check that it is a tinylog node"),
    ],
)
def test_refusals_keep_their_type(scripted, answer, kind, message):
    with pytest.raises(kind, match=message):
        AdminClient([scripted(answer)[0]]).create_topic("orders")
