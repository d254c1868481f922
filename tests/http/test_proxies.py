"""The dashboard behind a proxy. Chromium sends an Origin when it loads a page's modules."""

from tests.http.calls import send


def test_a_page_under_one_of_the_nodes_names_may_read(make_cluster):
    def status(origin, host):
        headers = {"Origin": origin, "Host": host}
        return send(cluster.brokers, "GET", "/dashboard/main.js", None, headers)[0].status

    cluster = make_cluster(size=1, settings={"allowed_hosts": "logs.example"})
    assert status("https://logs.example", "logs.example") == 200  # The proxy ends TLS.
    assert status("https://logs.example:8443", cluster.brokers) == 200  # It also replaces Host.
    assert status("https://tinylog.internal", "tinylog.internal") == 200
    assert status("https://other.example", "logs.example") == 403
    assert status("https://other.example", "other.example") == 403
    assert status("null", cluster.brokers) == status("http://[", cluster.brokers) == 403
