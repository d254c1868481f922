"""A deployment's command lines as real processes, each machine on a loopback address of its own."""

import re

import trustme

from tinylog_raft.testing.waiting import wait_for

PASSWORD = "a password for tests"


def loopback(number):
    return f"127.0.0.{10 + number}"


def translate(text, replacements):
    longest_first = sorted(replacements, key=len, reverse=True)
    pattern = "|".join(map(re.escape, longest_first))
    return re.sub(pattern, lambda match: str(replacements[match[0]]), text)


class Machine:
    def __init__(self, tinylog, root, command, variables, replacements):
        assert command[0].endswith("tinylog")
        root.mkdir(parents=True, exist_ok=True)
        self.log_path = root / "log"
        self._tinylog = tinylog
        self._arguments = [translate(word, replacements) for word in command[1:]]
        self._variables = {name: translate(text, replacements) for name, text in variables.items()}
        assert "0.0.0.0" not in repr((self._arguments, self._variables))
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = self._tinylog.start(*self._arguments, env=self._variables, stderr=log)

    def wait_for(self, condition, what):
        def holds():
            assert self.process.poll() is None, self.log_path.read_text()
            return condition()

        return wait_for(holds, what)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log_path.read_text()


def write_secrets(tinylog, auth_dir, tls_dir, machines):
    """Returns the variables that a client needs."""
    for directory in auth_dir, tls_dir:
        directory.mkdir(parents=True, exist_ok=True)
    (auth_dir / "cluster-secret").write_text("0123456789abcdef" * 4 + "\n")
    tinylog("user", "add", "ops", "--role", "admin", "-f", auth_dir / "users", input=PASSWORD)
    authority = trustme.CA()
    certificate = authority.issue_cert(*map(loopback, range(machines)))
    authority.cert_pem.write_to_path(tls_dir / "ca.crt")
    certificate.cert_chain_pems[0].write_to_path(tls_dir / "tls.crt")
    certificate.private_key_pem.write_to_path(tls_dir / "tls.key")
    for path in *auth_dir.iterdir(), *tls_dir.iterdir():
        path.chmod(0o440)
    return {
        "TINYLOG_TLS_CA": str(tls_dir / "ca.crt"),
        "TINYLOG_USER": "ops",
        "TINYLOG_PASSWORD": PASSWORD,
    }
