"""Status and administration over HTTP. It uses the standard library, so it imports quickly.

A change is sent again only when the cluster said that nothing was changed. When the answer is lost,
the caller gets UnknownOutcomeError.
"""

import json
import queue
import ssl
import threading
import time
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any

from tinylog_raft import errors
from tinylog_raft.client import routes
from tinylog_raft.security.acls import Acl, to_json
from tinylog_raft.security.credentials import TLS_REQUIRED, Credentials
from tinylog_raft.security.tls import why_untrusted
from tinylog_raft.util.address import split_address

Json = dict[str, Any]
Settings = Mapping[str, str | int | float | bool]

PROBE_TIMEOUT_S = 5.0
PROBE_HEAD_START_S = 0.2
READ_ATTEMPT_TIMEOUT_S = 10.0
RETRY_PAUSE_S = 0.2

_NEEDS_TLS = "needs TLS"


class UnreachableError(errors.UnavailableError):
    """No node answered."""


class NoSuchRouteError(errors.TinylogError):
    """The node runs a release that lacks the route."""


class AdminClient:
    """A blocking client for the cluster's status, nodes, topics, groups, ACLs and users.

    Each attempt first probes the nodes, and sends the request to the first that answers. The client
    retries until `timeout_s` while the cluster is unavailable.
    """

    def __init__(
        self,
        brokers: Sequence[str],
        timeout_s: float = 30.0,
        credentials: Credentials | None = None,
    ) -> None:
        """By default, the credentials are those in the environment."""
        self.credentials = credentials or Credentials()
        self.brokers = list(brokers)
        self.timeout_s = timeout_s

    def status(self) -> Json:
        return self.request(*routes.STATUS)

    def remove_node(self, id: int, accept_loss: bool = False) -> None:
        """Remove a node, and return once it has begun to leave."""
        self.request(*routes.remove_node(id, accept_loss))

    def topics(self) -> list[Json]:
        return list(self.request(*routes.LIST_TOPICS)["topics"])

    def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        replicas: int | str | None = None,
        config: Settings | None = None,
    ) -> Json:
        fields = {"name": name, "partitions": partitions, "replicas": replicas, "config": config}
        given = {field: value for field, value in fields.items() if value is not None}
        return self.request(*routes.CREATE_TOPIC, given)

    def describe_topic(self, name: str) -> Json:
        return self.request(*routes.describe_topic(_checked(name)))

    def alter_topic(self, name: str, config: Settings) -> Json:
        return self.request(*routes.alter_topic(_checked(name)), {"config": config})

    def delete_topic(self, name: str) -> None:
        self.request(*routes.delete_topic(_checked(name)))

    def defaults(self) -> Json:
        """Return the cluster's defaults for new topics and groups. An older release has none."""
        return dict(self.request(*routes.LIST_TOPICS).get("defaults", {}))

    def alter_defaults(self, config: Settings) -> Json:
        return dict(self.request(*routes.ALTER_DEFAULTS, {"defaults": config})["defaults"])

    def plan_recovery(self, name: str) -> list[Json]:
        return list(self.request(*routes.plan_recovery(_checked(name)))["steps"])

    def recover(self, name: str, steps: list[Json]) -> None:
        self.request(*routes.recover(_checked(name)), {"steps": steps})

    def delete_group(self, group: str) -> None:
        self.request(*routes.delete_group(group))

    def acls(self) -> list[Acl]:
        return [Acl(**fields) for fields in self.request(*routes.LIST_ACLS)["acls"]]

    def change_acls(self, add: Sequence[Acl] = (), remove: Sequence[Acl] = ()) -> None:
        self.request(*routes.CHANGE_ACLS, {"add": to_json(add), "remove": to_json(remove)})

    def users(self) -> list[Json]:
        return list(self.request(*routes.LIST_USERS)["users"])

    def add_user(self, name: str, password: str, role: str = "restricted") -> None:
        self.request(*routes.ADD_USER, {"name": name, "password": password, "role": role})

    def alter_user(self, name: str, password: str | None = None, role: str | None = None) -> None:
        self.request(*routes.alter_user(name), {"password": password, "role": role})

    def remove_user(self, name: str) -> None:
        self.request(*routes.remove_user(name))

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        deadline = time.monotonic() + self.timeout_s
        brokers = self.brokers
        refusal: errors.UnavailableError | None = None
        while (left_s := deadline - time.monotonic()) > 0 or refusal is None:
            try:
                broker = _first_to_answer(
                    brokers, self.credentials, min(max(left_s, 0), PROBE_TIMEOUT_S)
                )
            except UnreachableError as error:
                # If the deadline cut the probe short, the earlier refusal is the better error.
                raise (refusal if refusal and left_s < PROBE_TIMEOUT_S else error) from None
            try:
                return _send(
                    broker, self.credentials, method, path, body, deadline - time.monotonic()
                )
            except UnreachableError as error:
                refusal = refusal or error
            except errors.UnavailableError as error:
                refusal = error
            # Try this node last, because it may be the one that is cut off from the rest.
            brokers = sorted(brokers, key=broker.__eq__)
            time.sleep(RETRY_PAUSE_S)
        raise refusal


def _checked(name: str) -> str:
    """Refuse a topic name that would make the path address another resource.

    The node could not refuse such a name itself.
    """
    if name in ("", ".", ".."):
        raise errors.InvalidTopicError(f"{name!r} is not a topic name; see `tinylog topic list`")
    return name


def _first_to_answer(brokers: list[str], credentials: Credentials, timeout_s: float) -> str:
    """Probe the nodes, and return the first that answers.

    A change must not go to a node that has not answered. A paused node accepts a connection, and
    would carry out the change whenever it woke up.
    """
    outcomes: queue.SimpleQueue[tuple[str, str | None]] = queue.SimpleQueue()

    def probe(broker: str) -> None:
        try:
            # Any HTTP status shows that the node is running.
            response, _ = _exchange(broker, credentials.tls, *routes.HEALTH, {}, None, timeout_s)
            outcomes.put((broker, _NEEDS_TLS if response.getheader(TLS_REQUIRED) else None))
        except (OSError, HTTPException, UnicodeError) as error:
            outcomes.put((broker, _reason(error)))

    untried = list(dict.fromkeys(brokers))
    reasons = dict.fromkeys(untried, "no answer")
    pending = len(untried)
    while pending:
        if untried:
            threading.Thread(target=probe, args=[untried.pop(0)], daemon=True).start()
        try:
            # This timeout also bounds name lookups, which no socket timeout covers.
            broker, reason = outcomes.get(timeout=PROBE_HEAD_START_S if untried else timeout_s)
        except queue.Empty:
            if untried:
                continue
            break
        if reason is None:
            return broker
        reasons[broker] = reason
        pending -= 1
    tried = ", ".join(f"{broker} ({reason})" for broker, reason in reasons.items())
    if _NEEDS_TLS in reasons.values():
        raise errors.TlsRequiredError(f"cannot use {tried}; set TINYLOG_TLS_CA to the CA's file")
    advice = "and TINYLOG_TLS_CA" if credentials.tls else "or run `tinylog cluster up`"
    raise UnreachableError(f"no node is reachable at {tried}; check the brokers, {advice}")


def _send(
    broker: str,
    credentials: Credentials,
    method: str,
    path: str,
    body: Json | None,
    timeout_s: float,
) -> Json:
    is_read = method == "GET"
    if is_read:
        timeout_s = min(timeout_s, READ_ATTEMPT_TIMEOUT_S)
    try:
        response, content = _exchange(
            broker, credentials.tls, method, path, credentials.headers, body, timeout_s
        )
    except (OSError, HTTPException) as error:
        problem = f"{broker} did not complete the request ({_reason(error)})"
        if is_read or isinstance(error, ConnectionRefusedError):
            raise UnreachableError(f"{problem}; try again, or another node") from None
        raise errors.UnknownOutcomeError(
            f"{problem}; the change may still take effect, so check before repeating it"
        ) from None
    try:
        answer = json.loads(content)
    except ValueError:
        answer = None
    if isinstance(answer, dict):
        if response.status < 300:
            return answer
        if "error" in answer and "message" in answer:
            unknown = NoSuchRouteError if answer["error"] == "not_found" else errors.TinylogError
            raise errors.from_json(answer) or unknown(answer["message"])
    raise errors.TinylogError(
        f"{broker} gave an unexpected answer (HTTP {response.status}); "
        "check that it is a tinylog node"
    )


def _exchange(
    broker: str,
    tls: ssl.SSLContext | None,
    method: str,
    path: str,
    headers: dict[str, str],
    body: Json | None,
    timeout_s: float,
) -> tuple[HTTPResponse, bytes]:
    (host, port), timeout_s = split_address(broker), max(timeout_s, 0.01)
    connection = (
        HTTPSConnection(host, port, timeout=timeout_s, context=tls)
        if tls
        else HTTPConnection(host, port, timeout=timeout_s)
    )
    try:
        if body is None:
            connection.request(method, path, headers=headers)
        else:
            headers = headers | {"Content-Type": "application/json"}
            connection.request(method, path, json.dumps(body).encode(), headers)
        response = connection.getresponse()
        return response, response.read()
    finally:
        connection.close()


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if isinstance(error, ssl.SSLError):
        return why_untrusted(error)
    if isinstance(error, OSError):
        return (error.strerror or "connection closed").lower()
    return "not a host name" if isinstance(error, UnicodeError) else "not a tinylog node"
