import json
from http.client import HTTPConnection

from tinylog_raft.util.address import split_address

NDJSON = "application/x-ndjson"


def send(address, method, path, body=None, headers=None):
    """The response, and its body: parsed if it is JSON."""
    connection = HTTPConnection(*split_address(address), timeout=60)
    try:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, content, headers or {})
        response = connection.getresponse()
        data = response.read()
    finally:
        connection.close()
    is_json = response.headers["Content-Type"] == "application/json"
    return response, json.loads(data) if is_json else data


def call(address, method, path, body=None, kind=None):
    response, answer = send(address, method, path, body, kind and {"Content-Type": kind})
    return response.status, answer
