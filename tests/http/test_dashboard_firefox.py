"""One pass through the dashboard in Firefox.

Playwright needs its own build of Firefox, so this speaks WebDriver BiDi to an ordinary one.
"""

import asyncio
import itertools
import json
import subprocess

import aiohttp
import pytest

from tests.http.test_dashboard import MARKUP, commit, find_program
from tests.http.test_search import append
from tinylog_raft.testing.waiting import wait_for

# `see` waits until the elements that a selector finds have exactly these texts.
_SCRIPT = """(async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  async function see(selector, ...wanted) {
    const found = () => JSON.stringify(all(selector).map((each) => each.textContent));
    for (const end = Date.now() + 30000; found() !== JSON.stringify(wanted); ) {
      if (Date.now() > end) throw new Error(`${selector} is ${found()}`);
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
  }
  const follow = (text) => all("a").findLast((link) => link.textContent === text).click();
  await see("#health", "healthy");
  await see(".node b", "node 1");
  follow("Topics");
  await see("#topics a", "log", "orders");
  follow("orders");
  await see("#record-rows .key", "hex 00 00 00 01 int32 1", "wanted");
  all("#search [name=key]")[0].value = "wanted";
  all("#search .primary")[0].click();
  await see("#record-rows .time", "1970-01-01 00:00:01.000 UTC");
  all("#search [name=tail]")[0].click();
  await see("#records-status", "Following new records.");
  await fetch("v1/topics/orders/records?key=wanted&partition=1", { method: "POST", body: "new" });
  await see("#record-rows .partition", "1", "0");
  follow("0");
  await see("#value .branch", `"a": "${MARKUP}"`);
  follow("Groups");
  await see("#groups td.lag", "1");
  follow("billing");
  await see("#offsets td.title", "orders-0");
  await see("main img");
  return "done";
})()"""


async def drive(port, url):
    """Run the script on the page, and return its outcome and the page's own errors."""
    numbers, errors = itertools.count(), []
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"ws://127.0.0.1:{port}/session") as socket,
    ):

        async def ask(method, **params):
            await socket.send_json({"id": next(numbers), "method": method, "params": params})
            while (answer := await socket.receive_json())["type"] == "event":
                errors.append(answer["params"]["text"])
            assert answer["type"] == "success", answer
            return answer["result"]

        await ask("session.new", capabilities={})
        tab = {"context": (await ask("browsingContext.create", type="tab"))["context"]}
        await ask("session.subscribe", events=["log.entryAdded"], contexts=[tab["context"]])
        await ask("browsingContext.navigate", url=url, wait="complete", **tab)
        script = _SCRIPT.replace("${MARKUP}", MARKUP)
        outcome = await ask("script.evaluate", expression=script, target=tab, awaitPromise=True)
        await ask("browser.close")
    return outcome.get("result", outcome), errors


@pytest.mark.long
def test_every_view_works(make_cluster, tmp_path):
    program, cluster = find_program("firefox-esr", "firefox"), make_cluster(size=1)
    cluster.create_topic("orders", partitions=2)
    append(cluster, "orders", 0, [(1000, b"wanted", json.dumps({"a": MARKUP}).encode())])
    append(cluster, "orders", 1, [(2000, b"\0\0\0\1", None)])
    commit(cluster, "billing", "orders")
    (profile := tmp_path / "profile").mkdir()
    # With no name lookups, Firefox reaches nothing but the node.
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command) as firefox:
        try:
            server = profile / "WebDriverBiDiServer.json"
            text = wait_for(lambda: server.exists() and server.read_text(), "Firefox", 90)
            url = f"http://{cluster.addresses[0]}/"
            outcome, errors = asyncio.run(drive(json.loads(text)["ws_port"], url))
        finally:
            firefox.terminate()
    assert (outcome, errors) == ({"type": "string", "value": "done"}, [])
