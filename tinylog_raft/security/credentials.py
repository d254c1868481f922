"""A client's trusted CA, user name and password."""

import os
import ssl
from base64 import b64encode

from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.security.tls import client_context

# A node that needs TLS sets this header on its answer to a plain probe. The client then stops
# before it sends a password in the clear.
TLS_REQUIRED = "Tinylog-Tls-Required"

# A browser lets no page send a header that begins with "Sec-". So a node serves a request that has
# this one under any host name.
NOT_A_PAGE = "Sec-Tinylog-Client"


class Credentials:
    """The settings with which a client connects.

    An argument that is None comes from its TINYLOG_* variable. An empty argument is not used.
    """

    def __init__(
        self,
        tls_ca: str | os.PathLike[str] | None = None,
        user: str | None = None,
        password: str | None = None,
    ) -> None:
        ca = os.environ.get("TINYLOG_TLS_CA", "") if tls_ca is None else os.fspath(tls_ca)
        self.ca_path = os.path.expanduser(ca)
        self.tls: ssl.SSLContext | None = client_context(self.ca_path) if ca else None
        self.user = os.environ.get("TINYLOG_USER", "") if user is None else user
        if password is None:
            password = os.environ.get("TINYLOG_PASSWORD", "") if self.user else ""
        if bool(self.user) != bool(password):
            raise InvalidSettingError(
                "a user and a password go together; set both TINYLOG_USER and TINYLOG_PASSWORD"
            )
        self.password = password.encode(errors="surrogateescape")

    @property
    def headers(self) -> dict[str, str]:
        pair = self.user.encode(errors="surrogateescape") + b":" + self.password
        login = {"Authorization": f"Basic {b64encode(pair).decode()}"} if self.user else {}
        return login | {NOT_A_PAGE: "1"}


NO_CREDENTIALS = Credentials("", "", "")
