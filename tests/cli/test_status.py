from tinylog_raft.testing.waiting import wait_for


def test_a_healthy_cluster(tinylog, shared_cluster):
    report = tinylog("status", "--json", "--wait", "60", "-b", shared_cluster.brokers).json()
    assert report["healthy"]
    assert report["problems"] == []
    assert {node["address"] for node in report["nodes"]} == set(shared_cluster.addresses)
    assert report["controller"] in {node["id"] for node in report["nodes"]}

    text = tinylog("status", "--wait", "60", "-b", shared_cluster.brokers).stdout
    assert f"Cluster {report['cluster_id']} is healthy." in text
    assert text.count("controller") == 1
    assert all(address in text for address in shared_cluster.addresses)


def test_proxy_variables_are_ignored(tinylog, shared_cluster):
    proxies = dict.fromkeys(["http_proxy", "HTTP_PROXY", "all_proxy"], "not a proxy")
    result = tinylog("status", "--wait", "60", "-b", shared_cluster.brokers, env=proxies)
    assert "is healthy" in result.stdout


def test_a_paused_node_is_passed_over_and_reported_until_it_resumes(tinylog, cluster):
    first = cluster.nodes[0]
    first.pause()

    def reported_down():
        result = tinylog("status", "--json", "-b", cluster.brokers, check=False)
        states = {node["address"]: node["state"] for node in result.json()["nodes"]}
        return result if states[first.address] == "down" else None

    assert wait_for(reported_down, "the paused node to be reported").returncode == 1
    result = tinylog("status", "--wait", "200ms", "-b", cluster.brokers, check=False)
    assert result.returncode == 1
    assert "not healthy" in result.stdout
    assert "Problems:" in result.stdout

    first.resume()
    assert "is healthy" in tinylog("status", "--wait", "60", "-b", cluster.brokers).stdout


def test_before_bootstrap_it_says_for_whom_the_node_waits(tinylog, make_cluster):
    cluster = make_cluster(size=2, start=False)
    first, second = cluster.nodes
    first.start()
    wait_for(first.admin.status, "the first node to listen")
    result = tinylog("status", "-b", first.address, check=False)
    assert result.returncode == 1
    assert "has not formed" in result.stdout
    assert second.address in result.stdout

    second.start()
    assert "is healthy" in tinylog("status", "--wait", "60", "-b", second.address).stdout
