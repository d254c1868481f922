"""Prints the public surface of whichever tinylog it imports, as JSON: facts by subject.

It also runs on released code, so it imports nothing of the tests. Facts are small enough that a
compatible change only adds some, or drops one that starts with "requires".
"""

import importlib
import inspect
import json
import socket
import struct
import urllib.request
from pathlib import Path

import click
import msgspec

import tinylog_raft
from tinylog_cli.main import tinylog
from tinylog_raft.node.config import Config
from tinylog_raft.testing import LocalCluster, plugin

PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__aiter__")


def python():
    yield from _package("tinylog_raft")
    for name in ("testing", "spark"):
        # An editable install would lend its own package to a release that has none.
        if Path(tinylog_raft.__file__).with_name(name).is_dir():
            yield from _package(f"tinylog_raft.{name}")
    for name, value in vars(plugin).items():
        if type(value).__module__ == "_pytest.fixtures" or hasattr(value, "_pytestfixturefunction"):
            yield f"fixture {name}", []


def _package(package):
    module = importlib.import_module(package)
    for name in module.__all__:
        value, subject = getattr(module, name), f"python {package}.{name}"
        if inspect.isclass(value):
            yield from _class(subject, value)
        else:
            yield subject, callable_facts(value) if callable(value) else []


def _class(subject, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("tinylog_raft")]
    if issubclass(kind, BaseException):
        bases = [base.__name__ for base in kind.__mro__[1:-2]]
        yield subject, [f"code {kind.code}", *(f"is a {base}" for base in bases)]
    else:
        # Users are given these, and never make one.
        is_given = kind.__name__.removeprefix("Async") in (
            "LocalNode",
            "Subscription",
            "Transaction",
        )
        yield subject, [] if is_given else callable_facts(kind)
    for name in sorted({name for base in ours for name in vars(base)}):
        if not name.startswith("_") or name in PROTOCOLS:
            member = inspect.getattr_static(kind, name)
            is_method = inspect.isfunction(member)
            facts = callable_facts(member, skip=1) if is_method else ["attribute"]
            yield f"{subject}.{name}", facts


def callable_facts(function, skip=0):
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    facts = ["async" if is_async else "call"]
    for place, parameter in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        name, kind = parameter.name, parameter.kind
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts.append("*" if kind is parameter.VAR_POSITIONAL else "**")
            continue
        if kind is not parameter.KEYWORD_ONLY:
            facts.append(f"argument {place} is {name}")
        if kind is not parameter.POSITIONAL_ONLY:
            facts.append(f"keyword {name}")
        is_required = parameter.default is parameter.empty
        facts.append(f"requires {name}" if is_required else f"{name}={parameter.default!r}")
    return facts


def commands(command=tinylog, path="tinylog"):
    facts, places = [], 0
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            names = [*parameter.opts, *parameter.secondary_opts]
            name = max(parameter.opts, key=len)
            takes = "flag" if parameter.is_flag or parameter.count else "option"
            facts += [f"{takes} {n}" if n == name else f"{n} goes with {name}" for n in names]
        else:
            name, places = f"argument {places}", places + 1
            facts.append(name)
        facts += [f"{name} {fact}" for fact in _values_of(parameter)]
        if parameter.required:
            facts.append(f"requires {name}")
    yield f"command {path}", facts
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def _values_of(parameter):
    if parameter.multiple or parameter.nargs == -1:
        yield "repeats"
    if parameter.envvar:
        yield f"reads {parameter.envvar}"
    if type(parameter.default) in (str, int, float):
        yield f"defaults to {parameter.default}"
    for choice in getattr(parameter.type, "choices", ()):
        yield f"may be {choice}"


def node_settings():
    for field in msgspec.structs.fields(Config):
        default = field.default_factory() if callable(field.default_factory) else field.default
        fact = "requires a value" if field.required else f"defaults to {default!r}"
        yield f"node setting {field.name}", [fact]


def topic_settings(address):
    for name, default in _get(address, "/v1/topics/log")["config"].items():
        yield f"topic setting {name}", [f"defaults to {default}"]


def routes(address):
    """From the OpenAPI document, which tests/http holds against the router."""
    document = _get(address, "/v1/openapi.json")
    schemas = document["components"]["schemas"]
    for path, item in document["paths"].items():
        for method in sorted(item.keys() & {"get", "head", "post", "put", "patch", "delete"}):
            operation, facts = item[method], []
            for parameter in operation.get("parameters", ()):
                facts.append(f"{parameter['in']} {parameter['name']}")
                if parameter.get("required"):
                    facts.append(f"requires {parameter['name']}")
            for media, body in operation.get("requestBody", {}).get("content", {}).items():
                facts.append(f"takes {media}")
                facts += [f"takes {field}" for field in _fields(body["schema"], schemas)]
                facts += [f"requires .{field}" for field in body["schema"].get("required", ())]
            for status, response in operation["responses"].items():
                for media, body in response["content"].items() if status.startswith("2") else ():
                    facts.append(f"gives {status} {media}")
                    facts += [f"gives {field}" for field in _fields(body["schema"], schemas)]
            yield f"route {method.upper()} {path}", facts


def _fields(schema, schemas):
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    if "items" in schema:
        yield from (f"[]{field}" for field in _fields(schema["items"], schemas))
    for name, inner in schema.get("properties", {}).items():
        yield f".{name}"
        yield from (f".{name}{field}" for field in _fields(inner, schemas))


def _get(address, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}", timeout=60) as response:
        return json.load(response)


def kafka_apis(address):
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, port), timeout=60) as node, node.makefile("rb") as answer:
        node.sendall(struct.pack(">ihhih", 10, 18, 0, 1, -1))  # ApiVersions, in version 0.
        body = answer.read(int.from_bytes(answer.read(4)))
    for key, lowest, highest in struct.iter_unpack(">hhh", body[10:]):
        yield f"kafka api {key:02}", [f"v{version}" for version in range(lowest, highest + 1)]


def surface():
    with LocalCluster(1) as cluster:
        address = cluster.brokers
        served = [*topic_settings(address), *routes(address), *kafka_apis(address)]
    return dict(sorted([*python(), *commands(), *node_settings(), *served]))


if __name__ == "__main__":
    print(json.dumps(surface()))
