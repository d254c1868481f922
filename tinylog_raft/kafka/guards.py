"""The parts from which `access` builds the check of each request.

A guard stands in front of a handler. It may refuse the whole request, take out the items that the
client may not touch, or leave names out of the response.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from tinylog_raft.broker.rights import NotAuthorizedError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import Fields, Handler, RequestContext, Response
from tinylog_raft.kafka.schemas import few
from tinylog_raft.security.acls import CLUSTER, Operation, Resource

Guard = Callable[[Handler, Any, int, RequestContext], Awaitable[Response]]
# A need raises NotAuthorizedError unless the rights suffice for a request, or for one of its items.
Need = Callable[[RequestContext, Any], None]
# A refusal builds the answer to a request or an item, from an error code and a message.
Refusal = Callable[[Any, Fields], Fields]
IsShown = Callable[[RequestContext, Fields], bool]


def on(operation: Operation, resource: Resource, field: str = "") -> Need:
    """`field` has the resource's name. Without one, the item is itself the name."""

    def need(client: RequestContext, item: Any) -> None:
        name = CLUSTER if resource == "cluster" else getattr(item, field) if field else item
        client.rights.require(operation, resource, name or "")

    return need


def on_topic(operation: Operation) -> Need:
    """The item has a topic's name or its id. The handler refuses an id that no topic has."""

    def need(client: RequestContext, topic: Any) -> None:
        topic_id = getattr(topic, "topic_id", None)
        name = client.topic_name(topic_id.bytes) if topic_id else topic.name or ""
        if name is not None:
            client.rights.require(operation, "topic", name)

    return need


def code_only(_: Any, told: Fields) -> Fields:
    return {"error_code": told["error_code"]}


def with_message(_: Any, told: Fields) -> Fields:
    return told


def denial_of(need: Need, client: RequestContext, item: Any) -> Fields | None:
    try:
        need(client, item)
    except NotAuthorizedError as error:
        return outcomes.outcome(error)
    return None


def whole(need: Need, refuse: Refusal = code_only) -> Guard:
    async def guard(serve: Handler, request: Any, version: int, client: RequestContext) -> Response:
        if told := denial_of(need, client, request):
            return refuse(request, told)
        return await serve(request, version, client)

    return guard


def each(asked: str, need: Need, answered: str, refuse: Refusal) -> Guard:
    """Serve the allowed items of the list `asked`, and add the others' refusals to `answered`."""

    async def guard(serve: Handler, request: Any, version: int, client: RequestContext) -> Response:
        refusals = await take_denied(request, asked, need, refuse, client)
        response = await serve(request, version, client)
        assert not isinstance(response, bytes)
        if isinstance(response, dict):
            if not response.get("error_code"):
                response[answered] = [*response.get(answered, ()), *refusals]
        else:
            for refusal in refusals:
                await client.budget.yield_if_spent()
                response.add(refusal)
        return response

    return guard


async def take_denied(
    request: Any, asked: str, need: Need, refuse: Refusal, client: RequestContext
) -> list[Fields]:
    """Take the denied items out of the request's list, and return their refusals."""
    kept, refusals = [], []
    for item in few(getattr(request, asked)):
        await client.budget.yield_if_spent()
        if told := denial_of(need, client, item):
            refusals.append(refuse(item, told))
        else:
            kept.append(item)
    if refusals:
        setattr(request, asked, kept)
    return refusals


def showing(answered: str, is_shown: IsShown) -> Guard:
    """Leave items out of a list in the response."""

    async def guard(serve: Handler, request: Any, version: int, client: RequestContext) -> Response:
        response = await serve(request, version, client)
        assert isinstance(response, dict)
        await keep_shown(response, answered, is_shown, client)
        return response

    return guard


async def keep_shown(fields: Fields, key: str, is_shown: IsShown, client: RequestContext) -> None:
    kept = []
    for item in fields.get(key, ()):
        await client.budget.yield_if_spent()
        if is_shown(client, item):
            kept.append(item)
    fields[key] = kept
