import schemathesis
from confluent_kafka import Producer
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import checks

from tests.http.calls import call
from tinylog_raft.http import openapi
from tinylog_raft.http.app import create_app

QUICK = settings(
    max_examples=8,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def test_every_route_is_in_the_document():
    routes = create_app(None, ["localhost"], True).router.routes()
    served = {
        (route.method.lower(), route.resource.canonical)
        for route in routes
        if route.method != "HEAD" and not route.resource.canonical.startswith("/dashboard")
    }
    paths = openapi.document()["paths"]
    assert served == {
        (verb, path) for path in paths for verb in paths[path].keys() - {"parameters"}
    }


def test_the_server_keeps_to_its_document(make_cluster):
    cluster = make_cluster(1)
    address = cluster.addresses[0]
    call(address, "POST", "/v1/topics/log/records?key=k", b"\xff")
    position = {"topic": "log", "partition": 0, "offset": 0}
    call(address, "POST", "/v1/groups/known/offsets", {"offsets": [position]})
    Producer({"bootstrap.servers": address, "transactional.id": "known"}).init_transactions(60)
    schema = schemathesis.openapi.from_url(f"http://{address}/v1/openapi.json")
    schema.validate()
    checks.load_all_checks()
    conformance = [
        checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    operations = [result.ok() for result in schema.get_all_operations()]
    succeeded = set()

    def exercise(operation, mode):
        @QUICK
        @given(case=operation.as_strategy(generation_mode=mode))
        def run(case):
            if isinstance(case.query, dict) and "wait" in case.query:
                case.query["wait"] = 0
            if isinstance(case.body, dict) and isinstance(case.body.get("partitions"), int):
                case.body["partitions"] = min(case.body["partitions"], 3)
            if case.call_and_validate(checks=conformance).status_code < 300:
                succeeded.add(operation.label)

        run()

    # Reads come first and deletions last, so that each also meets something that exists.
    order = ["GET", "POST", "PATCH", "DELETE"]
    for operation in sorted(operations, key=lambda op: (order.index(op.method.upper()), op.path)):
        known = {"topic": "log", "partition": 0, "group": "known", "transactional_id": "known"}
        names = {name: value for name, value in known.items() if f"{{{name}}}" in operation.path}
        # The only node cannot be removed, and it has no users.
        is_removable = not operation.path.endswith(("{node}", "{user}"))
        if operation.method.upper() in ("GET", "DELETE") and is_removable:
            response = operation.Case(path_parameters=names).call_and_validate(checks=conformance)
            assert response.status_code == 200, operation.label
        exercise(operation, schemathesis.GenerationMode.POSITIVE)
        if operation.body or operation.query:
            exercise(operation, schemathesis.GenerationMode.NEGATIVE)
    assert "POST /v1/topics/{topic}/records" in succeeded
    cluster.check_no_node_exited()
