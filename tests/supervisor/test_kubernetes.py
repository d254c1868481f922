import re
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.supervisor.deployed import Machine, loopback, write_secrets
from tinylog_cli.k8s import _check_node_settings
from tinylog_raft.errors import InvalidSettingError
from tinylog_raft.supervisor.kubernetes.manifests import manifests
from tinylog_raft.supervisor.kubernetes.spec import read_spec
from tinylog_raft.supervisor.kubernetes.yaml_text import to_yaml

EXAMPLE = Path(__file__).parents[2] / "configs" / "kubernetes.toml"
SHORTEST = 'image = "tinylog:1"\ninsecure = true\n'


def render(tinylog, path):
    documents = yaml.safe_load_all(tinylog("k8s", "render", "-f", path).stdout)
    return {document["kind"]: document for document in documents}


def write(tmp_path, text):
    (path := tmp_path / "cluster.toml").write_text(text)
    return path


@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_the_manifests_fit_the_schemas(tinylog, tmp_path, version):
    other = SHORTEST + 'name = "on"\nnamespace = "123"\nnodes = 5\ncpu = 2\n'
    other += 'anti_affinity = "preferred"\nstorage_class = "fast"\n'
    for path in EXAMPLE, write(tmp_path, other):
        objects = render(tinylog, path)
        assert list(objects) == ["Service", "StatefulSet", "PodDisruptionBudget"]
        for manifest in objects.values():
            kubernetes_validate.validate(manifest, version, strict=True)
    objects["StatefulSet"]["spec"]["template"]["spec"]["afinity"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(objects["StatefulSet"], version, strict=True)


def test_the_objects_refer_to_each_other():
    service, stateful_set, budget = (one["spec"] for one in manifests(read_spec(EXAMPLE)))
    pod = stateful_set["template"]
    assert service["selector"] == budget["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert stateful_set["selector"] == budget["selector"]
    volumes = [volume["name"] for volume in pod["spec"]["volumes"]]
    volumes += [claim["metadata"]["name"] for claim in stateful_set["volumeClaimTemplates"]]
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    assert sorted(mount["name"] for mount in mounts) == sorted(volumes)


def test_growing_past_three_changes_no_pod(tmp_path):
    three, five = (
        manifests(read_spec(write(tmp_path, f"{SHORTEST}nodes = {n}")))[1]["spec"] for n in (3, 5)
    )
    assert three | {"replicas": 5} == five


def test_any_text_stays_text():
    document = {"a": ["no", "1e3", "x: y\n- z #", "é😀\x7f\x85\\", "", {}, [], [[1], {"b": True}]]}
    assert list(yaml.safe_load_all(to_yaml([document, document]))) == [document, document]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("insecure = true", "names no image"),
        ('image = "tinylog:1"', "name an auth_secret"),
        (SHORTEST + "node = 3", "did you mean nodes?"),
        (SHORTEST + "nodes = 0", "nodes cannot be 0"),
        (SHORTEST + "nodes = true", "nodes cannot be True"),
        (SHORTEST + 'name = "My_Log"', "name cannot be 'My_Log'"),
        (SHORTEST + "storage = 10", 'such as "512Mi"'),
        (SHORTEST + 'memory = "512m"', 'such as "512Mi"'),
        (SHORTEST + "[settings]\nnodes = 5", "move nodes above"),
        (SHORTEST + '[settings]\npeers = "a:1"', "the manifests set peers"),
        (SHORTEST + '[settings]\nloglevel = "info"', "did you mean log_level?"),
        (SHORTEST + '[settings]\nlog_level = "loud"', "cannot be 'loud'"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, expected):
    path = write(tmp_path, text)
    with pytest.raises(InvalidSettingError, match=re.escape(expected)):
        _check_node_settings(path, read_spec(path))


class Pod(Machine):
    """Does with a pod what the kubelet would, as far as a process can tell."""

    def __init__(self, tinylog, objects, ordinal, root, port, memory):
        name, spec = objects["StatefulSet"]["metadata"]["name"], objects["StatefulSet"]["spec"]
        self.container = container = spec["template"]["spec"]["containers"][0]
        self.address = f"{loopback(ordinal)}:{port}"
        domain = f"{spec['serviceName']}.{objects['Service']['metadata']['namespace']}"
        replacements = {
            f"{name}-{n}.{domain}.svc.cluster.local:9092": f"{loopback(n)}:{port}"
            for n in range(spec["replicas"])
        }
        replacements["0.0.0.0:9092"] = self.address
        own = {"data": root / f"pod{ordinal}", "runtime": memory}
        for mount in container["volumeMounts"]:
            replacements[mount["mountPath"]] = own.get(mount["name"], root / mount["name"])
        variables = {one["name"]: one.get("value", f"{name}-{ordinal}") for one in container["env"]}
        command = [
            re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], word)
            for word in container["command"] + container["args"]
        ]
        super().__init__(tinylog, own["data"], command, variables, replacements)

    def passes(self, probe):
        connection = HTTPConnection(self.address, timeout=5)
        with suppress(ConnectionRefusedError):
            connection.request("GET", self.container[probe]["httpGet"]["path"])
            return connection.getresponse().status == 200
        return False


def test_the_rendered_pods_found_one_secure_cluster(tinylog, tmp_path, port):
    objects = render(tinylog, EXAMPLE)
    client = write_secrets(tinylog, tmp_path / "auth", tmp_path / "tls", machines=3)
    pods = [Pod(tinylog, objects, 0, tmp_path, port, tmp_path)]
    pods[0].wait_for(lambda: pods[0].passes("startupProbe"), "the first pod to start")
    assert pods[0].passes("livenessProbe")
    # So Kubernetes must neither wait for it to be ready, nor hide its name until then.
    assert not pods[0].passes("readinessProbe")
    assert objects["StatefulSet"]["spec"]["podManagementPolicy"] == "Parallel"
    assert objects["Service"]["spec"]["publishNotReadyAddresses"]

    pods += [Pod(tinylog, objects, ordinal, tmp_path, port, tmp_path) for ordinal in (1, 2)]
    for pod in pods:
        pod.wait_for(lambda pod=pod: pod.passes("readinessProbe"), "readiness")
    client["TINYLOG_BROKERS"] = pods[1].address
    status = tinylog("status", "--wait", 60, "--json", env=client).json()
    assert [node["address"] for node in status["nodes"]] == [pod.address for pod in pods]
    assert "auto_create_topics is off" in tinylog.fails("produce", "new", input="a\n", env=client)
    assert "TINYLOG_USER" in tinylog.fails(
        "topic", "list", env=client | {"TINYLOG_USER": "", "TINYLOG_PASSWORD": ""}
    )
    pods[2].stop()
    assert pods[0].passes("readinessProbe")


@pytest.mark.long
def test_five_pods_at_once_make_one_cluster(tinylog, tmp_path, port):
    objects = render(tinylog, write(tmp_path, SHORTEST + "nodes = 5"))
    pods = [Pod(tinylog, objects, ordinal, tmp_path, port, tmp_path) for ordinal in (4, 3, 2, 1, 0)]
    for pod in pods:
        pod.wait_for(lambda pod=pod: pod.passes("readinessProbe"), "readiness")
    statuses = [tinylog("status", "--wait", 60, "--json", "-b", p.address).json() for p in pods]
    assert len({status["cluster_id"] for status in statuses}) == 1
    assert {node["address"] for node in statuses[0]["nodes"]} == {pod.address for pod in pods}
