"""The files in configs/, as far as they can be run with no container engine and no systemd."""

import configparser
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.supervisor.deployed import Machine, loopback, translate, write_secrets

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"


def instructions(name):
    text = (CONFIGS / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)$", text, re.MULTILINE)


def test_the_compose_file_serves_containers_and_the_host(tinylog, tmp_path, port):
    services = yaml.safe_load((CONFIGS / "compose.yaml").read_text())["services"]
    inside = {f"{name}:9092": f"{loopback(n)}:{port}" for n, name in enumerate(services)}
    image = dict(pair.split("=") for pair in instructions("ENV")[0].split()[1:])
    outside, checks = [], []
    for number, (name, service) in enumerate(services.items()):
        _, published, target = service["ports"][0].split(":")
        outside.append(f"{loopback(number)}:{port + 1}")
        replacements = inside | {
            "0.0.0.0:9092": inside[f"{name}:9092"],
            "127.0.0.1:9092": inside[f"{name}:9092"],
            f"0.0.0.0:{target}": outside[-1],
            f"localhost:{published}": outside[-1],
            service["volumes"][0].partition(":")[2]: tmp_path / name,
        }
        command = yaml.safe_load(instructions("ENTRYPOINT")[0]) + shlex.split(service["command"])
        variables = image | service["environment"] | {"TINYLOG_RUNTIME_DIR": str(tmp_path)}
        machine = Machine(tinylog, tmp_path / name, command, variables, replacements)
        check = [translate(word, replacements) for word in service["healthcheck"]["test"][2:]]
        checks.append((machine, [sys.executable, *check]))
        if number == 0:
            assert subprocess.run(checks[0][1], capture_output=True).returncode != 0
    for machine, check in checks:
        machine.wait_for(
            lambda check=check: subprocess.run(check, capture_output=True).returncode == 0, "health"
        )
    tinylog("produce", "-b", outside[0], input="from the host\n")
    assert tinylog("consume", "-e", "-b", inside["node2:9092"]).stdout == "from the host\n"


def test_the_unit_runs_the_three_node_file_with_security_on(tinylog, tmp_path, port):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(CONFIGS / "tinylog.service")
    service = unit["Service"]
    text = (CONFIGS / "three-nodes.toml").read_text().replace("insecure = true", "")
    text = re.sub(r"^# (\w+ = )", r"\1", text, flags=re.MULTILINE)
    addresses = {f"log{n + 1}.example.com:9092": f"{loopback(n)}:{port}" for n in range(3)}
    client = write_secrets(tinylog, tmp_path, tmp_path, machines=3)
    for number, (name, address) in enumerate(addresses.items()):
        root, path = tmp_path / f"machine{number}", tmp_path / f"{number}.toml"
        replacements = addresses | {
            "0.0.0.0:9092": address,
            f"/var/lib/{service['StateDirectory']}": root / "state",
            f"/run/{service['RuntimeDirectory']}": root,
            "/etc/tinylog/tinylog.toml": path,
        }
        path.write_text(translate(f'{text}advertise = "{name}"\n', replacements))
        variables = dict([service["Environment"].split("=")])
        machine = Machine(tinylog, root, shlex.split(service["ExecStart"]), variables, replacements)
    status = tinylog("status", "--wait", 60, "--json", "-b", address, env=client).json()
    assert [node["address"] for node in status["nodes"]] == list(addresses.values())
    assert (root / "state" / "identity.json").exists()
    machine.stop()


@pytest.mark.long
@pytest.mark.timeout(900)
def test_what_the_dockerfile_copies_is_enough_to_install(tmp_path):
    source, prefix = tmp_path / "source", tmp_path / "opt"
    source.mkdir()
    for *names, destination in map(str.split, instructions("COPY")[:-1]):
        for name in names:
            if (ROOT / name).is_dir():
                ignored = shutil.ignore_patterns("*.so", "__pycache__")
                shutil.copytree(ROOT / name, source / destination, ignore=ignored)
            else:
                shutil.copy(ROOT / name, source / destination)
    [install] = [line for line in instructions("RUN") if "pip install" in line]
    install = translate(install, {"python -m": f"{sys.executable} -m", "/opt/tinylog": prefix})
    subprocess.run(install, shell=True, cwd=source, check=True, capture_output=True)
    check = "from tinylog_raft.records.codec import COMPILED; assert COMPILED"
    subprocess.run([prefix / "bin/python", "-c", check], cwd=prefix, check=True)
    subprocess.run([prefix / "bin/tinylog", "serve", "--help"], check=True, capture_output=True)
