"""A cluster with TLS, users and a cluster secret, and the ways to reach it.

with SecuredCluster(directory) as cluster:
    Client(cluster.brokers, **cluster.arguments("write"))
"""

import http.client
import secrets
from types import SimpleNamespace

import trustme
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from tests.kafka import wire
from tinylog_raft.security import users_file
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.security.roles import USER_ROLES
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.util.address import split_address

TLS = ["tls_ca", "tls_cert", "tls_key"]
# Each user is named after its role.
PASSWORDS = {role: f"{role}: pässword,={secrets.token_hex(4)}" for role in USER_ROLES}


def set_user(path, name, role, password):
    with users_file.editing(path) as users:
        verifiers = users_file.hash_password(password.encode())
        users[name] = users_file.User(name, role, verifiers)


def make_files(directory, host="127.0.0.1"):
    """Write the security files, and return each path by the name of its setting."""
    directory.mkdir(parents=True, exist_ok=True)
    names = ("tls_ca", "tls_cert", "tls_key", "users_file", "cluster_secret_file")
    files = SimpleNamespace(**{name: directory / name for name in names})
    authority = trustme.CA()
    issued = authority.issue_cert(host)
    authority.cert_pem.write_to_path(files.tls_ca)
    issued.cert_chain_pems[0].write_to_path(files.tls_cert)
    issued.private_key_pem.write_to_path(files.tls_key)
    files.cluster_secret_file.write_text(secrets.token_hex(32) + "\n")
    for role, password in PASSWORDS.items():
        set_user(files.users_file, role, role, password)
    return files


class SecuredCluster(Cluster):
    """`without` names settings to leave out."""

    def __init__(self, directory, size=3, without=()):
        self.files = make_files(directory / "secrets")
        given = {name: str(path) for name, path in vars(self.files).items() if name not in without}
        self.ca = given.get("tls_ca", "")
        credentials = Credentials(**self.arguments("admin"))
        super().__init__(directory, size, given | {"log_level": "debug"}, credentials=credentials)

    def arguments(self, role):
        """Return the keyword arguments with which a `Client` reaches this cluster."""
        return {"tls_ca": self.ca, "user": role, "password": PASSWORDS[role]}

    def environment(self, role):
        given = {"brokers": self.brokers} | self.arguments(role)
        return {f"TINYLOG_{name.upper()}": value for name, value in given.items()}

    def librdkafka(self, role, mechanism="SCRAM-SHA-256"):
        return {
            "bootstrap.servers": self.brokers,
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.ca,
            "sasl.mechanism": mechanism,
            "sasl.username": role,
            "sasl.password": PASSWORDS[role],
        }

    def connect(self, user=None, password=None, node=0):
        """A bare connection, logged in to Kafka if there is a `user`."""
        connection = wire.Connection(self.addresses[node], self.admin.credentials.tls)
        if user:
            assert log_in(connection, user, password or PASSWORDS[user]).error_code == 0
        return connection

    def call(self, method, path, user="", password=None, *, body=None, tls=True, node=0, **headers):
        """Make an HTTP request, and return the response with its body as `content`."""
        where, context = split_address(self.addresses[node]), self.admin.credentials.tls
        connection = (
            http.client.HTTPSConnection(*where, context=context, timeout=60)
            if tls and context
            else http.client.HTTPConnection(*where, timeout=60)
        )
        login = Credentials("", user, password or PASSWORDS.get(user, "")).headers
        try:
            connection.request(method, path, body, login | headers)
            response = connection.getresponse()
            response.content = response.read()
            return response
        finally:
            connection.close()

    def check_logs(self):
        log = "".join(node.log() for node in self.nodes)
        assert "Traceback" not in log, log[log.find("Traceback") :][:4000]
        unspoken = [self.files.cluster_secret_file.read_text().strip()]
        for role, password in PASSWORDS.items():
            header = Credentials("", role, password).headers["Authorization"]
            unspoken += [password[-8:], header.split()[1]]
        assert [secret for secret in unspoken if secret in log] == []


def handshake(connection, mechanism, version=1):
    return connection.ask(wire.build(SaslHandshakeRequest, version, mechanism=mechanism))


def authenticate(connection, token):
    return connection.ask(wire.build(SaslAuthenticateRequest, 2, auth_bytes=token))


def log_in(connection, user, password):
    assert handshake(connection, "PLAIN").error_code == 0
    return authenticate(connection, f"\0{user}\0{password}".encode())
