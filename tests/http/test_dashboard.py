"""The dashboard, in headless Chromium."""

import json
import os
import random
import re
import shutil
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, Producer
from playwright.sync_api import expect, sync_playwright

from tests.cluster.test_cut_off import cuttable  # noqa: F401
from tests.http.calls import call
from tests.http.test_search import append, search
from tests.security.secured import PASSWORDS, SecuredCluster
from tinylog_raft.client import routes
from tinylog_raft.records.codec import Record
from tinylog_raft.security.acls import Acl
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.launcher import Control
from tinylog_raft.testing.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)>"
DATE = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


def find_program(*programs):
    path = next(filter(None, map(shutil.which, programs)), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{programs[0]} is not installed")
    return path


def _chromium(playwright):
    path = find_program("chromium", "chromium-browser")
    return playwright.chromium.launch(
        executable_path=path, args=_FLAGS, chromium_sandbox=os.geteuid() != 0
    )


@pytest.fixture
def browser():
    """For other modules. Playwright runs an event loop in this thread, which their tests need."""
    with sync_playwright() as playwright, _chromium(playwright) as browser:
        yield browser


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright, _chromium(playwright) as browser:
        yield browser


@contextmanager
def visiting(browser, node, place="", **options):
    """A script error, a request to elsewhere, or one that could change anything fails the test."""
    faults, home = [], f"http://{node.listen}/"

    def check(sent):
        if not (sent.url.removeprefix("blob:").startswith(home) and sent.method == "GET"):
            faults.append(sent)

    with browser.new_page(**options) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", check)
        assert (
            "default-src 'none'" in page.goto(f"{home}#/{place}").headers["content-security-policy"]
        )
        yield page
    assert not faults


@pytest.fixture
def visit(chromium):
    """visit(node, "topics") opens that view of the node's dashboard."""
    with ExitStack() as pages:
        yield lambda *where, **options: pages.enter_context(visiting(chromium, *where, **options))


def go(page, place):
    page.goto(f"{page.url.partition('#')[0]}#/{place}")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).last.click()


def find(page, **fields):
    for name, value in fields.items():
        page.fill(f"#search [name={name}]", value)
    press(page, "Search")


def expect_column(page, column, texts):
    expect(page.locator(f"#record-rows .{column}")).to_have_text(list(map(str, texts)))


def expect_facts(page, **facts):
    for name, value in facts.items():
        expect(page.locator(f"#facts dt:text-is('{name}') + dd")).to_have_text(value)


def produce(cluster, topic, value, count=1, **fields):
    producer = Producer({"bootstrap.servers": cluster.brokers})
    for _ in range(count):
        producer.produce(topic, value, partition=0, **fields)
    assert producer.flush(30) == 0


def commit(cluster, group, topic, partitions=(0,), offset=0):
    offsets = [{"topic": topic, "partition": index, "offset": offset} for index in partitions]
    cluster.admin.request(*routes.commit_offsets(group), {"offsets": offsets})


# Topics and records.


def test_it_leads_from_the_topics_to_a_record_and_a_group(shared_cluster, topic_name, visit):
    cluster, topic = shared_cluster, topic_name
    page = visit(cluster.nodes[0], timezone_id="Asia/Tokyo")
    cluster.create_topic(topic, partitions=3, retention="7d", commit="majority")
    for partition in range(3):
        times = range(partition, 120, 3)
        append(cluster, topic, partition, [(1000 * n, b"k%d" % n, b'{"n": %d}' % n) for n in times])
    commit(cluster, f"{topic}-reader", topic, range(3), 10)
    follow(page, "Topics")
    page.get_by_label("Filter Topics").fill(topic)
    follow(page, topic)
    expect_facts(page, Partitions="3", Offsets="120", Size=re.compile(r"^\d\.\d KiB$"))
    expect_facts(page, Retention="7d", Cleanup="delete", Commit="majority", Fsync="auto")
    expect(page.locator("#throughput output")).to_have_text("0")
    expect_column(page, "key", (f"k{n}" for n in range(119, 69, -1)))
    press(page, "Older")
    expect_column(page, "key", (f"k{n}" for n in range(69, 19, -1)))
    press(page, "Older")
    expect(page.locator("#records-status")).to_have_text("20 records, and none older.")
    press(page, "Newer")
    page.reload()
    expect_column(page, "key", (f"k{n}" for n in range(69, 19, -1)))

    find(page, text=": 11", until="1970-01-01T00:01:52")
    expect_column(page, "key", ["k111", "k110", "k11"])
    find(page, since="1970-01-01T00:01:51")
    expect_column(page, "key", ["k111"])
    find(page, text="", since="", until="", partition="1", offset="1")
    expect_column(page, "key", ["k4", "k1"])
    find(page, partition="", offset="", key="k7")
    expect_column(page, "time", ["1970-01-01 00:00:07.000 UTC"])
    page.locator("#record-rows a").click()
    expect(page.locator("#value .branch")).to_have_text('"n": 7')
    page.go_back()
    expect(page.locator("#search [name=key]")).to_have_value("k7")

    follow(page, "Partitions")
    expect(page.locator("#partitions td.committed")).to_have_text(["40"] * 3)
    follow(page, "Settings")
    expect(page.locator("#settings tr", has_text="min_isr")).to_have_text("min_isr2")
    follow(page, "Groups")
    expect(page.locator("#groups td.lag")).to_have_text(["90"])
    follow(page, f"{topic}-reader")
    expect(page.locator("#offsets td.lag")).to_have_text(["30"] * 3)


def test_a_record_is_shown_whole_and_no_two_fields_alike(shared_cluster, topic_name, visit):
    shared_cluster.create_topic(topic_name)
    document = b'{"id": 12345678901234567890, "a": {"b": {"c": "deep"}}, "z": "%s."}' % (
        b"x" * 2000
    )
    binary = random.Random(1).randbytes(20_000) + b"the end"
    fields = [(b"\0\0\0\1", None), (b"\0\0\0\2", b"null"), (b"", "a\u202eb".encode())]
    fields += [(None, document), (b" ", binary)]
    append(shared_cluster, topic_name, 0, [(1, *pair) for pair in fields])
    page = visit(shared_cluster.nodes[0], f"topic?name={topic_name}")
    integers = [f"hex 00 00 00 0{n} int32 {n}" for n in (2, 1)]
    expect_column(page, "key", ["hex 20", "null", "empty", *integers])
    expect_column(page, "value .label", ["hex", "19.5 KiB", "2.0 KiB", "U+202E", "null"])
    page.get_by_label("Key in hex").check()
    find(page, key="00 00 00 02")
    expect_column(page, "value", ["null"])
    find(page, key="0")
    expect(page.locator("#records-note")).to_contain_text("pairs of digits")

    go(page, f"record?topic={topic_name}&partition=0&offset=3")
    content = page.locator("#value .content")
    expect(content).to_contain_text('"id": 12345678901234567890')
    expect(content).to_contain_text("x" * 2000 + ".")
    expect(content).not_to_contain_text("deep")
    content.locator("summary", has_text='"b"').click()
    expect(content).to_contain_text('"c": "deep"')

    go(page, f"record?topic={topic_name}&partition=0&offset=4")
    expect(page.locator("#value .controls")).to_contain_text("20,007 bytes")
    press(page, "Show more")
    expect(content).to_contain_text("004e20  74 68 65 20 65 6e 64")
    with page.expect_download() as download:
        page.locator("#value").get_by_text("Download").click()
    assert download.value.path().read_bytes() == binary
    go(page, f"record?topic={topic_name}&partition=0&offset=5")
    expect(page.locator("#absent")).to_contain_text("no committed record")


def test_the_newest_records_are_shown_whatever_their_size(shared_cluster, topic_name, visit):
    shared_cluster.create_topic(topic_name)
    for size in [*[10] * 3, 200_000, *[10] * 12, *[5000] * 40]:
        append(shared_cluster, topic_name, 0, [(1, None, b"x" * size)])
    page = visit(shared_cluster.nodes[0], f"topic?name={topic_name}")
    expect_column(page, "offset", range(55, 5, -1))
    find(page, partition="0", offset="15")
    expect_column(page, "offset", range(15, -1, -1))


@pytest.mark.long
def test_the_newest_records_of_a_compacted_partition(shared_cluster, topic_name, visit):
    shared_cluster.create_topic(topic_name, cleanup="compact", segment_age="1s")
    keys = [*(b"%d" % n for n in range(50)), *[b"same"] * 5000]
    append(
        shared_cluster,
        topic_name,
        0,
        [(int(datetime.now(UTC).timestamp() * 1000), k, b"v") for k in keys],
    )
    wait_for(lambda: len(search(shared_cluster, topic_name, max=500)) == 51, "compaction", 120)
    page = visit(shared_cluster.nodes[0], f"topic?name={topic_name}")
    expect_column(page, "offset", [5049, *range(49, 0, -1)])
    go(page, f"record?topic={topic_name}&partition=0&offset=50")
    follow(page, "offset 5049")
    expect(page.locator("#key .content")).to_have_text("same")


@pytest.mark.long
def test_a_long_search_shows_its_progress_and_can_be_stopped(shared_cluster, topic_name, visit):
    shared_cluster.create_topic(topic_name)
    append(shared_cluster, topic_name, 0, [(1, b"wanted", b"v")])
    for _ in range(12):
        append(shared_cluster, topic_name, 0, [(2, None, b"want" * 150)] * 50_000, "zstd")
    page = visit(shared_cluster.nodes[0], f"topic?name={topic_name}")
    held = []  # The requests after the first get no answer, however fast the node is.
    page.route("**/search?*cursor=*", lambda route: held.append(route))
    find(page, key="wanted")
    status = page.locator("#records-status")
    expect(status).to_have_text(re.compile(r"^Searching… Searched [\d,]+ of 600,001 offsets"))
    assert 0 < page.locator("#progress").evaluate("bar => bar.value") < 1
    press(page, "Stop")
    expect(status).to_contain_text("Stopped after 0 records.")
    page.unroute_all()
    press(page, "Continue")
    expect_column(page, "offset", [0])
    expect(status).to_contain_text("Searched 600,001 of 600,001")


@pytest.mark.long
def test_the_tail_follows_every_partition_and_marks_its_gaps(shared_cluster, topic_name, visit):
    page = visit(shared_cluster.nodes[0], f"topic?name={topic_name}")
    expect(page.locator("#absent")).to_be_visible()
    page.get_by_label("Tail").check()
    expect(page.locator("#records-status")).to_have_text("Waiting for the topic.")
    shared_cluster.create_topic(topic_name, partitions=2)
    append(shared_cluster, topic_name, 0, [(2, None, b"first")])
    expect_column(page, "value", ["first"])
    append(shared_cluster, topic_name, 1, [(1, None, b"late")])
    expect_column(page, "value", ["late", "first"])
    append(shared_cluster, topic_name, 1, [(3, None, b"burst")] * 1000)
    expect_column(page, "offset", [*range(1000, 950, -1), 0, 0])
    expect(page.locator("#record-rows tr").nth(50)).to_contain_text("Skipped 950 offsets")

    shared_cluster.admin.delete_topic(topic_name)
    shared_cluster.create_topic(topic_name)
    append(shared_cluster, topic_name, 0, [(4, None, b"again")])
    expect(page.locator("#record-rows .value").first).to_have_text("again")
    expect(page.locator("#record-rows tr").nth(1)).to_contain_text("created")

    other = f"{topic_name}-other"
    go(page, f"topic?name={other}&tail=1")
    append(shared_cluster, topic_name, 0, [(5, None, b"of the old topic")])
    append(shared_cluster, other, 0, [(5, None, b"of the other")])
    expect_column(page, "value", ["of the other"])


@pytest.mark.long
def test_three_thousand_partitions_are_paged_searched_and_followed(make_cluster, visit):
    cluster = make_cluster(size=1)
    cluster.create_topic("wide", partitions=3000, fsync="never")
    producer = Producer({"bootstrap.servers": cluster.brokers})
    for partition in range(3000):
        producer.produce("wide", "v", str(partition), partition, timestamp=partition + 1)
    assert producer.flush(60) == 0
    page = visit(cluster.nodes[0])
    expect(page.locator("#partitions .shown")).to_have_text(re.compile(r"^1.20 of 3,001$"))
    press(page, "Next page")
    page.reload()
    expect(page.locator("#partitions a").first).to_have_text("wide-19")
    page.get_by_label("Filter Partitions").fill("wide-2999")
    expect(page.locator("#partitions a")).to_have_text(["wide-2999"])
    go(page, "topic?name=wide")
    expect_column(page, "key", range(2999, 2949, -1))
    find(page, key="7")
    expect_column(page, "partition", [7])
    page.get_by_label("Tail").check()
    expect(page.locator("#records-status")).to_have_text("Following new records.")
    expect_column(page, "partition", [7])
    append(cluster, "wide", 2500, [(1, b"7", b"v")])
    expect_column(page, "partition", [2500, 7])


# Groups.


def test_a_group_shows_all_its_partitions_with_or_without_offsets(
    shared_cluster, topic_name, visit
):
    shared_cluster.create_topic(topic_name, partitions=60, replicas=1, fsync="never")
    settings = {"bootstrap.servers": shared_cluster.brokers, "enable.auto.commit": False}
    consumer = Consumer(settings | {"group.id": topic_name, "client.id": MARKUP})
    consumer.subscribe([topic_name])
    try:
        page = visit(shared_cluster.nodes[0], f"groups?groups_filter={topic_name}")
        wait_for(lambda: consumer.poll(0.1) or consumer.assignment(), "an assignment")
        lag = page.locator(f"#groups tr:has(a[href$='group?name={topic_name}']) .lag")
        expect(lag).to_have_text("\u2013no offset in 60 partitions")
        page.get_by_role("link", name=topic_name, exact=True).first.click()
        expect(page.locator("#offsets .shown")).to_have_text("1\u201350 of 60")
        page.locator("#offsets").get_by_label("Next page").click()
        expect(page.locator("#offsets td.lag")).to_have_text(["\u2013"] * 10)
        expect(page.locator("#members td").nth(1)).to_have_text(MARKUP)
    finally:
        consumer.close()
    go(page, "group?name=..")
    expect(page.locator("#absent")).to_have_text("There is no such group.")


@pytest.mark.long
def test_a_group_with_a_leaderless_partition_comes_first(cluster, visit):
    cluster.create_topic("single", partitions=3, replicas=1)
    produce(cluster, "log", b"a", 100)
    produce(cluster, "single", b"a", 7)
    for number in range(55):
        commit(cluster, f"behind-{number}", "log")
    commit(cluster, "stuck", "single", range(3))
    victim = cluster.leader("single", 1)
    page = visit(next(node for node in cluster.nodes if node is not victim), "groups")
    expect(page.locator("#groups .shown")).to_have_text("1\u201350 of 56")
    victim.kill()
    expect(page.locator("#groups td.lag").first).to_have_text("at least 7")
    follow(page, "stuck")
    expect(page.locator("#offsets td.lag")).to_have_text(["unknown", "7", "0"])
    follow(page, "single")
    expect(page.locator("#records-note")).to_contain_text("single-1")
    expect_column(page, "offset", range(6, -1, -1))


# Every view.


def test_what_users_wrote_stays_text_and_fits_a_phone(shared_cluster, topic_name, visit):
    topic, name = f"{topic_name}.payments.card_authorizations.settled", f"{MARKUP}/{topic_name}?#&"
    shared_cluster.create_topic(topic)
    markup, value = MARKUP.encode(), json.dumps({MARKUP: MARKUP, "long": "x" * 150}).encode()
    append(shared_cluster, topic, 0, [Record(0, 1, markup, value, [(markup, markup)])])
    commit(shared_cluster, name, topic)
    producer = Producer({"bootstrap.servers": shared_cluster.brokers, "transactional.id": name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, "open")
    assert producer.flush(30) == 0
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    page = visit(shared_cluster.nodes[0], f"?partitions_filter={topic}", **phone)

    def check(selector, text):
        expect(page.locator(selector).first).to_contain_text(text)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate(_OFF_SCREEN) == []
        assert page.evaluate(_BROKEN_WORDS) == []

    page.get_by_label("Filter Open transactions").fill(name)
    check("#transactions td", name)
    check("#partitions td.committed", "open transaction at 1")
    go(page, f"topics?topics_filter={topic}")
    check("#topics td", topic)
    follow(page, topic)
    find(page, key=MARKUP, text=MARKUP)
    expect(page.locator("#held")).to_be_visible()
    expect(page.locator("#records-status")).to_contain_text("Searched 1 of 1")
    check("#record-rows .headers", f"{MARKUP}={MARKUP}")
    page.locator("#record-rows a").click()
    check("#value .branch", f'"{MARKUP}": "{MARKUP}"')
    check("#headers td", MARKUP)
    go(page, f"groups?groups_filter={topic}")
    check("#groups td", name)
    page.locator("#groups td a").first.click()
    check("#offsets td", f"{topic}-0")
    check("#subject", name)
    go(page, f"topic?name={MARKUP}")
    check("#subject", MARKUP)
    producer.abort_transaction(60)


_OFF_SCREEN = """[...document.querySelectorAll("body *")]
  .filter((each) => each.getBoundingClientRect().right > document.documentElement.clientWidth)
  .map((each) => each.outerHTML)"""
_BROKEN_WORDS = """[...document.querySelectorAll(".name")]
  .flatMap((name) => [...name.childNodes].filter((word) => /^\\w+\\.?$/.test(word.textContent)))
  .filter((word) => {
    const range = new Range();
    range.selectNode(word);
    return range.getClientRects().length > 1;
  })
  .map((word) => word.textContent)"""


@pytest.mark.long
def test_behind_a_login_it_shows_only_what_the_user_may_see(tmp_path, visit):
    with SecuredCluster(tmp_path, without=("tls_ca", "tls_cert", "tls_key")) as cluster:
        for topic in ("readable", "listed", "secret"):
            cluster.create_topic(topic, partitions=3)
            for index in range(3):
                path = f"/v1/topics/{topic}/records?partition={index}"
                assert cluster.call("POST", path, "admin", body=f"of {topic}").status == 200
            commit(cluster, "ours", topic)
            commit(cluster, "secret", topic)
        rights = [("topic", "readable", "read"), ("topic", "listed", "describe")]
        rights += [("group", "ours", "describe")]
        cluster.admin.change_acls(add=[Acl("restricted", *right) for right in rights])
        assert call(cluster.addresses[0], "GET", "/dashboard/groups")[0] == 401
        login = {"username": "restricted", "password": PASSWORDS["restricted"]}
        page = visit(cluster.nodes[0], http_credentials=login)
        expect(page.locator("#partitions tbody tr")).to_have_count(6)
        follow(page, "Topics")
        expect(page.locator("#topics a")).to_have_text(["listed", "readable"])
        follow(page, "readable")
        expect_column(page, "value", ["of readable"] * 3)
        page.locator("#record-rows a").first.click()
        expect(page.locator("#value .content")).to_have_text("of readable")
        go(page, "groups")
        expect(page.locator("#groups tbody a")).to_have_text(["ours", "listed", "readable"])
        follow(page, "ours")
        expect(page.locator("#offsets td.title")).to_have_text(["listed-0", "readable-0"])
        for place, selector, text in [
            ("topic?name=listed", "#records-note", "lacks the right read"),
            ("record?topic=listed&partition=0&offset=0", "#absent", "lacks the right read"),
            ("group?name=secret", "#absent", "lacks the right describe"),
            ("topic?name=secret", "#absent:visible", "no such topic"),
        ]:
            go(page, place)
            expect(page.locator(selector)).to_contain_text(text)


# The cluster.


@pytest.mark.long
def test_it_follows_a_failover_and_the_loss_of_its_own_node(cluster, visit):
    leader, watched = cluster.leader(), cluster.followers()[0]
    leader_id = cluster.node_id(leader)
    page = visit(watched)
    expect(page.locator("#health")).to_have_text("healthy")
    expect(page.locator(".node")).to_have_count(3)
    expect(page.locator(".node", has_text="controller")).to_have_count(1)
    produce(cluster, "log", b"a", 5)
    expect(page.locator("#partitions td.committed")).to_have_text("5")

    leader.kill()
    expect(page.locator("#events")).to_contain_text(f"node {leader_id} left the ISR of log-0")
    expect(page.locator("#events")).to_contain_text("now leads log-0")
    expect(page.locator("#problems")).to_contain_text(f"{leader.address} is down")
    expect(page.locator("#partitions td.isr")).to_have_text("2 of 3")
    expect(page.locator("#partitions .track .behind")).to_have_count(1)
    expect(page.locator("#health")).to_have_class("tag warn")
    expect(page.locator("#events time").first).to_have_text(re.compile(f"^{DATE} UTC$"))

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


@pytest.mark.long
def test_it_tells_a_cluster_that_refuses_writes_from_one_that_limps(cluster, visit):
    cluster.create_topic("spread", partitions=3)
    page = visit(cluster.nodes[0])
    expect(page.locator("#lag output")).to_have_text("0")
    cluster.kill(cluster.nodes[1:])
    expect(page.locator("#health")).to_have_text("writes refused in 4 partitions")
    expect(page.locator("#health")).to_have_class("tag bad")
    expect(page.locator(".node", has_text="serves none of its 4")).to_have_count(2)
    expect(page.locator(".node", has_text="leads")).to_have_count(1)
    expect(page.locator("#lag output")).to_have_text("unknown")
    follow(page, "Topics")
    expect(page.locator("#topics tr", has_text="spread")).to_contain_text("no leader")


@pytest.mark.long
def test_it_marks_a_node_whose_disk_is_stuck(tmp_path, visit):
    with Cluster(tmp_path, with_launcher=True) as cluster:
        cluster.create_topic("synced", fsync="always")
        sick, watched = cluster.followers("synced")
        page = visit(watched)
        with sick.faulty(Control.SYNCS_HANG, 1):
            produce(cluster, "synced", b"a")
            card = page.locator(".node", has_text=sick.address)
            expect(card).to_contain_text("stuck disk")
        expect(card).not_to_contain_text("stuck disk")


@pytest.mark.long
def test_it_marks_a_node_that_is_cut_off(cuttable, visit):  # noqa: F811
    controller = cuttable.cluster.controller()
    page = visit(next(node for node in cuttable.others if node is not controller))
    cuttable.cut("from the controller")
    expect(page.locator(".node", has_text=cuttable.leader.address)).to_contain_text("cut off")
