"""SASL and HTTP Basic when a client gets it wrong, and when the users file changes."""

import asyncio
import struct
import threading

import pytest

from tests.kafka import wire
from tests.security.secured import PASSWORDS, authenticate, handshake, log_in, set_user
from tinylog_raft.security import passwords, users_file
from tinylog_raft.security.scram import ScramClient, ScramError
from tinylog_raft.security.users import Users
from tinylog_raft.testing.waiting import wait_for

ADMIN = PASSWORDS["admin"].encode()


def is_served(connection):
    connection.send(wire.metadata())
    return connection.read_frame() is not None


@pytest.mark.parametrize(
    ("mechanism", "token"),
    [
        ("PLAIN", b""),
        ("PLAIN", b"\0admin\0"),
        ("PLAIN", b"\0nobody\0" + ADMIN),
        ("PLAIN", b"\0" + ADMIN + b"\0admin"),
        ("PLAIN", b"\0admin\0" + ADMIN + b"\0"),
        ("PLAIN", b"admin\0read\0" + PASSWORDS["read"].encode()),
        ("PLAIN", b"\0\xff\0\xff"),
        ("SCRAM-SHA-256", b"\0admin\0" + ADMIN),
        ("SCRAM-SHA-256", b"n,a=admin,n=read,r=abc"),
        ("SCRAM-SHA-512", b"p=tls-unique,,n=admin,r=abc"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_token_is_refused_and_ends_the_connection(secured, mechanism, token):
    with secured.connect() as connection:
        handshake(connection, mechanism)
        assert authenticate(connection, token).error_code == 58
        assert connection.read_frame() is None


def test_steps_out_of_order(secured):
    with secured.connect() as connection:
        answer = handshake(connection, "GSSAPI")
        assert answer.error_code == 33
        assert answer.mechanisms == ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    with secured.connect() as connection:
        assert authenticate(connection, b"\0admin\0" + ADMIN).error_code == 58
    with secured.connect("read") as connection:
        assert handshake(connection, "PLAIN").error_code == 34
        assert connection.read_frame() is None


def test_scram_needs_the_password_and_a_fresh_proof(secured):
    def attempt(name, password, replayed=None):
        client = ScramClient("SCRAM-SHA-512", name, password)
        with secured.connect() as connection:
            handshake(connection, "SCRAM-SHA-512")
            challenge = authenticate(connection, replayed[0] if replayed else client.first)
            assert challenge.error_code == 0  # Whether or not there is such a user.
            proof = replayed[1] if replayed else client.prove(challenge.auth_bytes)
            answer = authenticate(connection, proof)
            if answer.error_code == 0:
                client.check(answer.auth_bytes)
                with pytest.raises(ScramError):
                    client.check(answer.auth_bytes[:-4] + b"AA==")
            return answer.error_code, (client.first, proof)

    code, sent = attempt("admin", ADMIN)
    assert code == 0
    assert attempt("admin", ADMIN, replayed=sent)[0] == 58
    assert attempt("admin", b"wrong")[0] == 58
    assert attempt("nobody", ADMIN)[0] == 58


def test_half_of_scram_is_no_login(secured):
    with secured.connect() as connection:
        handshake(connection, "SCRAM-SHA-256")
        assert authenticate(connection, b"n,,n=admin,r=abc").error_code == 0
        assert not is_served(connection)


@pytest.mark.parametrize(("password", "answer"), [(ADMIN, b""), (b"no", None)], ids=["yes", "no"])
def test_the_older_handshake_with_bare_tokens(secured, password, answer):
    with secured.connect() as connection:
        assert handshake(connection, "PLAIN", version=0).error_code == 0
        connection.socket.sendall(wire.framed(b"\0admin\0" + password))
        assert connection.read_frame() == answer
        assert answer is None or is_served(connection)


def test_only_a_user_may_send_much(secured):
    with secured.connect() as connection:
        connection.socket.sendall(struct.pack(">i", 1 << 20))
        assert connection.read_frame() is None
    with secured.connect("write") as connection:
        assert connection.write("absent", wire.batch(bytes(1 << 20))).error_code == 3


def test_a_password_in_a_malformed_request_is_not_logged(make_secured):
    # This test needs its own cluster, because these log lines are rate-limited.
    with make_secured(size=1) as cluster:
        text = b"\xff" + ADMIN
        for data in (
            wire.framed(struct.pack(">hhihh", 17, 1, 1, -1, len(text)) + text),
            b"GET / HTTP/1.1\r\nAuthorization: Basic \0" + ADMIN + b"\r\n\r\n",
        ):
            with cluster.connect() as connection:
                connection.socket.sendall(data)
                connection.socket.recv(1)
        assert cluster.call("GET", "/", Authorization=b"Basic " + ADMIN).status == 401
        assert cluster.call("GET", "/", PASSWORDS["admin"][-8:], "admin").status == 401
        assert "not logged in" in cluster.logs()
        cluster.check_logs()


def test_only_a_writer_creates_a_topic_by_asking_for_it(secured, topic_name):
    for role, code in [("read", 3), ("write", 0)]:
        with secured.connect(role) as connection:
            answer = connection.ask(wire.metadata(topic_name, create=True))
            assert answer.topics[0].error_code == code


def test_a_page_of_the_nodes_own_origin_may_write_over_tls(secured):
    for scheme, status in [("https", 200), ("http", 403)]:
        origin = f"{scheme}://{secured.addresses[0]}"
        sent = secured.call("POST", "/v1/topics/log/producers", "write", Origin=origin)
        assert sent.status == status


def test_changes_to_the_file_reach_open_connections(secured):
    path = secured.files.users_file

    def status(password):
        return secured.call("POST", "/v1/topics/log/producers", "kim", password).status

    set_user(path, "kim", "write", "first")
    wait_for(lambda: status("first") == 200, "the new user")
    with secured.connect("kim", "first") as connection:
        with users_file.editing(path) as users:
            users["kim"] = users["kim"]._replace(role=users["read"].role)
        wait_for(lambda: status("first") == 403, "the new role")
        assert connection.write("log", wire.batch(b"")).error_code == 29
        assert is_served(connection)
        set_user(path, "kim", "write", "second")
        wait_for(lambda: status("first") == 401, "the new password")
        assert not is_served(connection)
    with secured.connect("kim", "second") as connection:
        whole = path.read_text()
        path.write_text(f'[kim]\npassword = "{PASSWORDS["admin"]}"')
        wait_for(lambda: status("second") and "keeping the users" in secured.logs(), "a warning")
        assert status("second") == 200
        path.write_text(whole)
        with users_file.editing(path) as users:
            del users["kim"]
        wait_for(lambda: status("second") == 401, "the removal")
        assert not is_served(connection)
    with secured.connect() as connection:
        assert log_in(connection, "kim", "second").error_code == 58


def test_a_password_is_hashed_once_and_never_on_the_event_loop(tmp_path, monkeypatch):
    set_user(tmp_path / "users", "kim", "read", "right")
    users, threads, derive = Users(tmp_path / "users"), [], passwords.derive_keys

    def noting(*arguments):
        threads.append(threading.current_thread())
        return derive(*arguments)

    async def log_in_often():
        assert all(await asyncio.gather(*(users.log_in("kim", b"right") for _ in range(20))))
        assert len(threads) == 1
        assert await users.log_in("kim", b"wrong") is None
        assert await users.log_in("nobody", b"right") is None
        assert await users.log_in("kim", b"right")

    monkeypatch.setattr(passwords, "derive_keys", noting)
    asyncio.run(log_in_often())
    assert len(threads) == 3
    assert threading.current_thread() not in threads
