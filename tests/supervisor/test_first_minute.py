import json
import os
import subprocess
import sys


def test_the_first_minute(tinylog, kcat, local, port):
    up = tinylog("cluster", "up", "--port", port)
    assert up.stdout == f"127.0.0.1:{port},127.0.0.1:{port + 1},127.0.0.1:{port + 2}\n"
    tinylog("produce", input="hello\n")
    assert tinylog("consume", "-e").stdout == "hello\n"
    assert kcat("-C", "-b", f"localhost:{port}", "-t", "log", "-e").stdout == "hello\n"
    url = f"localhost:{port}/v1/topics/log/partitions/0/latest"
    curl = subprocess.run(["curl", "--noproxy", "*", url], capture_output=True, check=True)
    assert json.loads(curl.stdout)["value"] == "hello"

    down = tinylog("cluster", "down")
    assert down.stderr == f"Stopped 3 nodes. The data stays in {local.directory}.\n"
    assert "no node is reachable" in tinylog.fails("status")

    assert tinylog("cluster", "up").stdout == up.stdout
    tinylog("produce", input="again\n")
    assert tinylog("consume", "-e").stdout == "hello\nagain\n"


def test_the_demo_checks_its_records_and_cleans_up(tmp_path):
    demo = subprocess.run(
        [sys.executable, "-m", "tinylog_raft.supervisor.demo"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "All 20,000 records came back" in demo.stdout
    assert list(tmp_path.iterdir()) == []
