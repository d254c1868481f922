"""Under a name that a node does not know, it serves programs and refuses browsers."""

import asyncio
import os
import subprocess

import aiohttp
import pytest
from playwright.sync_api import sync_playwright

from tests.http.calls import send
from tests.http.test_dashboard import find_program

ALIAS = "alias.example"
KEEP_ALIVE, GZIP = {"Connection": "keep-alive"}, {"Accept-Encoding": "gzip, deflate"}
# A page's attempts to look like a program.
DISGUISES = """async () => {
  const names = ["User-Agent", "Accept-Language", "Accept-Encoding", "Connection"];
  const all = (value) => [...names, "Sec-Tinylog-Client"].map((name) => [name, value]);
  const tries = [[], all("curl/8"), all(""), [...all(""), ["Range", "bytes=0-"]]];
  const get = (headers) => fetch("/v1/topics", { headers, referrerPolicy: "no-referrer" });
  return (await Promise.all(tries.map(get))).map((response) => response.status);
}"""


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),  # The released CLI uses http.client, as this test does.
        ({"User-Agent": "Prometheus/3.5.0", "Accept-Encoding": "gzip"}, 200),
        ({"User-Agent": "Wget/1.21.3", "Connection": "Keep-Alive"}, 200),
        ({"Accept-Language": ""}, 403),
        ({"User-Agent": "Mozilla/5.0"}, 403),
        (KEEP_ALIVE | GZIP, 403),
        (KEEP_ALIVE | {"Range": "bytes=0-"}, 403),
        (KEEP_ALIVE | GZIP | {"Sec-Tinylog-Client": "1"}, 200),
    ],
)
def test_each_sign_of_a_browser_is_enough(shared_cluster, headers, status):
    address = shared_cluster.addresses[0]
    response, answer = send(address, "GET", "/v1/topics", None, headers | {"Host": ALIAS})
    assert response.status == status
    assert status == 200 or "--allowed-hosts" in answer["message"]


def test_curl_and_the_library_of_the_released_client_are_served(shared_cluster):
    async def status():
        async with aiohttp.request("GET", url, headers={"Host": ALIAS}) as response:
            return response.status

    url = f"http://{shared_cluster.addresses[0]}/v1/topics"
    assert asyncio.run(status()) == 200
    curl = [find_program("curl"), "-fsS", "--noproxy", "*", "-H", f"Host: {ALIAS}", url]
    assert b'"log"' in subprocess.check_output(curl, timeout=60)


@pytest.mark.long
def test_a_page_in_chromium_cannot_pass_for_a_program(shared_cluster):
    host, _, port = shared_cluster.addresses[0].rpartition(":")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=find_program("chromium", "chromium-browser"),
            args=[
                f"--host-resolver-rules=MAP {ALIAS} {host}, MAP * ~NOTFOUND",
                "--no-proxy-server",
            ],
            chromium_sandbox=os.geteuid() != 0,
        ) as browser,
    ):
        page = browser.new_page()
        page.goto(f"http://{ALIAS}:{port}/healthz")
        assert page.evaluate(DISGUISES) == [403] * 4
