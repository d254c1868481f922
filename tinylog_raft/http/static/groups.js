// The list of consumer groups, and one group.

import { byId, byName, count, element, fact, figure, fill, link, mount, name, partly, query, sum, watch } from "./page.js";
import { pagedTable } from "./table.js";

const POLL_MS = 2000;
const NO_OFFSET = "–";
const PARTIAL = "A coordinator does not answer, so its groups are missing here.";

// A lag that is not known may be the worst, so it ranks first. One with no offset ranks last.
function lagOf(topics) {
  const add = (field) => sum(topics.map((topic) => topic[field]));
  const lag = { value: add("lag"), isWhole: !add("unknown") };
  const [committed, uncommitted] = [add("committed"), add("partitions") - add("committed")];
  return { ...lag, committed, uncommitted, rank: !lag.isWhole ? 2 : committed ? 1 : 0 };
}

function showLag(lag) {
  const shown = element("span", lag.isWhole ? "" : "warn", lag.committed ? partly(lag) : NO_OFFSET);
  return [shown, lag.uncommitted ? element("div", "quiet note", `no offset in ${count(lag.uncommitted, "partition")}`) : ""];
}

function topicLinks(topics, most = 3) {
  const links = topics.slice(0, most).flatMap(({ topic }) => [", ", link(name(topic), "topic", { name: topic })]);
  return [...links.slice(1), topics.length > most ? ` and ${figure(topics.length - most)} more` : ""];
}

const GROUP_COLUMNS = [
  ["Group", "title", ({ group }) => link(name(group), "group", { name: group })],
  ["State", "", ({ state }) => state],
  ["Members", "number", ({ members }) => figure(members)],
  ["Topics", "", ({ topics }) => topicLinks(topics)],
  ["Lag", "number lag", ({ lag }) => showLag(lag)],
];

// With a topic, it lists the groups that read that topic, and their lag in it alone.
export function groupTable(section, signal, topic = null) {
  const note = element("p", "warn");
  section.append(note);
  const setItems = pagedTable(section, {
    title: topic === null ? "Consumer groups" : "Groups that read this topic",
    columns: GROUP_COLUMNS.filter(([label]) => topic === null || label !== "Topics"),
    textOf: ({ group, topics }) => [group, ...topics.map((each) => each.topic)].join("\n"),
  });
  watch("dashboard/groups", POLL_MS, signal, (answer, error) => {
    note.textContent = error ? `Out of date: ${error.message}` : answer.is_partial ? PARTIAL : "";
    if (error) return;
    const groups = answer.groups.flatMap((group) => {
      const counted = group.topics.filter((each) => topic === null || each.topic === topic);
      return topic === null || counted.length ? [{ ...group, lag: lagOf(counted) }] : [];
    });
    setItems(groups.sort((a, b) => b.lag.rank - a.lag.rank || b.lag.value - a.lag.value || byName(a.group, b.group)));
  });
}

export function groupsView(_, signal) {
  mount(byId("view"), "groups-view");
  groupTable(byId("groups"), signal);
}

const placeOf = ({ topic, partition }) => `${topic}-${partition}`;
const rankOf = ({ offset, lag }) => (offset === null ? -1 : (lag ?? Number.MAX_VALUE));

function committedOffset({ topic, partition, offset, lag }) {
  if (offset === null) return NO_OFFSET;
  return lag ? link(figure(offset), "record", { topic, partition, offset }) : figure(offset);
}

const OFFSET_COLUMNS = [
  ["Partition", "title", (at) => link(name(placeOf(at)), "topic", { name: at.topic, partition: at.partition })],
  ["Committed", "number", committedOffset],
  ["High watermark", "number", ({ end }) => figure(end)],
  ["Lag", "number lag", ({ offset, lag }) => (offset === null ? NO_OFFSET : element("span", lag === null ? "warn" : "", figure(lag)))],
  ["Member", "whole", ({ member }) => (member === null ? element("span", "quiet", "none") : name(member))],
];
const MEMBER_COLUMNS = [
  ["Member", "title", ({ member }) => name(member)],
  ["Client id", "", ({ client_id }) => name(client_id)],
  ["Host", "", ({ host }) => host],
  ["Partitions", "number", ({ held }) => figure(held)],
];

export function groupView({ name: wanted = "" }, signal) {
  mount(byId("view"), "group-view");
  byId("subject").append(name(wanted));
  const setOffsets = pagedTable(byId("offsets"), {
    title: "Partitions", columns: OFFSET_COLUMNS, textOf: (at) => `${placeOf(at)}\n${at.member ?? ""}`,
  });
  const setMembers = pagedTable(byId("members"), {
    title: "Members", columns: MEMBER_COLUMNS, textOf: (each) => Object.values(each).join("\n"), perPage: 20,
  });
  watch(`dashboard/groups?${query({ group: wanted })}`, POLL_MS, signal, (answer, error) => {
    const group = answer?.groups[0];
    const absence = answer?.is_partial ? "A coordinator does not answer, and may have this group." : "There is no such group.";
    byId("absent").textContent = error ? error.message : group ? "" : absence;
    byId("summary").hidden = !group;
    if (!group) return;
    const { state, type, members, topics, partitions, clients } = group;
    fill(byId("facts"), [
      fact("Lag", ...showLag(lagOf(topics))),
      fact("State", state),
      fact("Type", type),
      fact("Members", figure(members)),
      fact("Partitions", figure(partitions.length)),
      fact("Topics", ...topicLinks(topics, 10)),
    ]);
    const held = new Map();
    for (const { member } of partitions) held.set(member, (held.get(member) ?? 0) + 1);
    setMembers(clients.map((client) => ({ ...client, held: held.get(client.member) ?? 0 })));
    setOffsets(partitions.sort((a, b) => rankOf(b) - rankOf(a)));
  });
}
