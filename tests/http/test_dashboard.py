"""The dashboard, in headless Chromium."""

import os
import re
import shutil

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>"
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


@pytest.fixture
def browser():
    """Playwright runs an event loop in this thread, so it must not outlive the test."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """visit(node) opens its dashboard. A script error or a request to elsewhere fails the test."""
    faults = []

    def open_page(node, **options):
        page, home = browser.new_page(**options), f"http://{node.listen}/"
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
        assert "default-src 'none'" in page.goto(home).headers["content-security-policy"]
        return page

    yield open_page
    assert not faults


def produce(cluster, topic, value, count=1, **fields):
    producer = Producer({"bootstrap.servers": cluster.brokers})
    for _ in range(count):
        producer.produce(topic, value, partition=0, **fields)
    assert producer.flush(30) == 0


@pytest.mark.long
def test_it_follows_a_failover_and_the_loss_of_its_own_node(cluster, visit):
    leader, watched = cluster.leader(), cluster.followers()[0]
    leader_id = cluster.node_id(leader)
    page = visit(watched)
    expect(page.locator("#health")).to_have_text("healthy")
    expect(page.locator(".node")).to_have_count(3)
    expect(page.locator(".node", has_text="controller")).to_have_count(1)
    produce(cluster, "log", b"a", 5)
    expect(page.locator("#partitions .committed")).to_have_text("5")

    leader.kill()
    expect(page.locator("#events")).to_contain_text(f"node {leader_id} left the ISR of log-0")
    expect(page.locator("#events")).to_contain_text("now leads log-0")
    expect(page.locator("#problems")).to_contain_text(f"{leader.address} is down")
    expect(page.locator("#partitions .isr")).to_have_text("2 of 3")
    expect(page.locator("#partitions .behind")).to_have_count(1)

    watched.kill()
    expect(page.get_by_role("alert")).to_contain_text(f"{watched.listen} is unreachable")
    cluster.start()
    expect(page.locator("#health")).to_have_text("healthy")
    expect(page.locator("#unreachable")).to_be_hidden()


@pytest.mark.long
def test_it_shows_how_far_a_stalled_replica_lags(cluster, visit):
    page = visit(cluster.leader())
    expect(page.locator("#lag output")).to_have_text("0")
    produce(cluster, "log", b"a")
    cluster.followers()[0].pause()
    producer = Producer({"bootstrap.servers": cluster.leader().address})
    for _ in range(1200):
        producer.produce("log", b"b")
    assert producer.flush(60) == 0
    expect(page.locator("#lag output")).to_have_text("1,200")
    expect(page.locator("#partitions .replica .warn")).to_have_text(re.compile(r"^1 \(.1,200\)$"))


@pytest.mark.long
def test_it_shows_a_node_that_is_leaving_and_its_moves(make_cluster, visit):
    cluster = make_cluster(size=2, settings={"move_rate": "1KiB", "rack": MARKUP})
    cluster.create_topic("single", replicas=1)
    [holder] = cluster.partition("single")["replicas"]
    produce(cluster, "single", bytes(200_000), 20)
    page = visit(cluster.node(3 - holder))
    expect(page.locator(".node", has_text=f"rack {MARKUP}")).to_have_count(2)
    expect(page.locator("#moving")).to_be_hidden()

    cluster.admin.remove_node(holder)
    expect(page.locator(".node", has_text="leaving").locator("b")).to_have_text(f"node {holder}")
    move = page.locator("#moves li", has_text=f"single-0 from {holder} to {3 - holder}")
    expect(move).to_be_visible()
    expect(move).to_contain_text("of 20 copied")

    cluster.admin.delete_topic("single")
    expect(page.locator(".node")).to_have_count(1)
    expect(page.locator("#moving")).to_be_hidden()


def test_what_users_wrote_shows_as_text_and_the_tail_follows(shared_cluster, topic_name, visit):
    group = f"{MARKUP}/{topic_name}?#"
    shared_cluster.create_topic(topic_name)
    produce(shared_cluster, topic_name, MARKUP, key=MARKUP, headers=[(MARKUP, MARKUP)])
    consumer = Consumer({"bootstrap.servers": shared_cluster.brokers, "group.id": group})
    consumer.commit(offsets=[TopicPartition(topic_name, 0, 0)], asynchronous=False)
    consumer.close()

    page = visit(shared_cluster.nodes[0], color_scheme="dark")
    page.fill("#filter", f"{topic_name}-0")
    page.get_by_role("button", name=f"{topic_name}-0", exact=True).click()
    expect(page.locator("#records .text")).to_have_text([MARKUP, MARKUP, f"{MARKUP}={MARKUP}"])
    page.get_by_role("button", name=group).click()
    expect(page.locator("#offsets li")).to_have_text([group, f"{topic_name}-0 at 0, lag 1"])
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_label("Tail").check()
    produce(shared_cluster, topic_name, b"\xff\xfe")
    expect(page.locator("#records tr").last).to_contain_text("base64 //4=")
    expect(page.locator("#records tr")).to_have_count(2)

    page.get_by_label("Topic").fill("absent")
    page.get_by_role("button", name="Read", exact=True).click()
    expect(page.locator("#records-note")).to_contain_text("there is no topic 'absent'")


def test_a_thousand_partitions_are_paged_and_filtered(make_cluster, visit):
    cluster = make_cluster(size=1)
    cluster.create_topic("wide", partitions=1000)
    page = visit(cluster.nodes[0])
    expect(page.locator("#shown")).to_have_text(re.compile(r"^1.20 of 1,001$"))
    expect(page.locator("#partitions tr")).to_have_count(20)
    page.get_by_label("Next page").click()
    expect(page.locator("#partitions button").first).to_have_text("wide-19")
    page.fill("#filter", "wide-999")
    expect(page.locator("#partitions button")).to_have_text(["wide-999"])
