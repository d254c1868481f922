// The list of topics, and one topic.

import { drawChart } from "./chart.js";
import { groupTable } from "./groups.js";
import { byId, fact, figure, fill, link, mount, name, partly, size, tag, topicPath, watch } from "./page.js";
import { partitionTable } from "./partitions.js";
import { recordList } from "./records.js";
import { troubleOf } from "./state.js";
import { pagedTable } from "./table.js";

const SETTINGS_POLL_MS = 15_000;
const TABS = { records: "Records", partitions: "Partitions", groups: "Groups", settings: "Settings" };
const replicasOf = (topic) => figure(topic.partitions[0].ends.length);
const COLUMNS = [
  ["Topic", "title", (topic) => link(name(topic.name), "topic", { name: topic.name })],
  ["Health", "", (topic) => tag(...troubleOf(topic.trouble))],
  ["Partitions", "number", (topic) => figure(topic.partitions.length)],
  ["Replicas", "number", replicasOf],
  ["Offsets", "number", (topic) => partly(topic.offsets)],
  ["Size", "number", (topic) => partly(topic.size, size)],
  ["Records a second", "number", (topic) => partly(topic.records)],
];
const SETTING_COLUMNS = [
  ["Setting", "title", ([setting]) => name(setting)],
  ["Value", "", ([, value]) => String(value)],
];

export function topicsView() {
  mount(byId("view"), "topics-view");
  const setItems = pagedTable(byId("topics"), {
    title: "Topics", columns: COLUMNS, textOf: (topic) => topic.name, empty: "There is no topic that you may see.",
  });
  const listed = ({ topics }) => [...topics.values()].filter((topic) => !topic.internal);
  return { show: (state) => setItems(listed(state).sort((a, b) => b.trouble - a.trouble)) };
}

function facts(topic, config) {
  const figures = COLUMNS.slice(2, -1).map(([label, , content]) => fact(label, content(topic)));
  if (!config) return figures;
  const { retention, retention_bytes: bytes, cleanup, commit, fsync } = config;
  const limits = [retention, typeof bytes === "number" ? `${size(bytes)} a partition` : bytes];
  const kept = limits.filter((limit) => limit !== "forever").join(" or ") || "forever";
  return [...figures, fact("Retention", kept), fact("Cleanup", cleanup), fact("Commit", commit), fact("Fsync", fsync)];
}

// Returns what the tab wants to be told: `show(topic)`, `open(fields)` or `configure(config)`.
function openTab(tab, section, fields, signal) {
  section.id = tab;
  if (tab === "records") return recordList(section, fields, signal);
  if (tab === "groups") {
    groupTable(section, signal, fields.name);
    return {};
  }
  if (tab === "partitions") {
    const setItems = partitionTable(section);
    return { show: (topic) => setItems(topic?.partitions ?? []) };
  }
  const setItems = pagedTable(section, { title: "Settings", columns: SETTING_COLUMNS, textOf: ([setting]) => setting });
  return { configure: (config) => setItems(Object.entries(config ?? {})) };
}

export function topicView(given, signal) {
  mount(byId("view"), "topic-view");
  const fields = { name: "", ...given };
  const chosen = Object.hasOwn(TABS, fields.tab) ? fields.tab : "records";
  byId("subject").append(name(fields.name));
  for (const [tab, label] of Object.entries(TABS)) {
    const made = link(label, "topic", { name: fields.name, tab: tab === "records" ? null : tab });
    byId("tabs").append(Object.assign(made, { ariaCurrent: tab === chosen ? "page" : null }));
  }
  const tab = openTab(chosen, byId("tab"), fields, signal);
  let [topic, config, watching] = [null, null, new AbortController()];
  signal.addEventListener("abort", () => watching.abort());

  function watchSettings() {
    watching.abort();
    [config, watching] = [null, new AbortController()];
    tab.configure?.(null);
    if (!topic) return;
    watch(topicPath(topic.name), SETTINGS_POLL_MS, watching.signal, (answer) => {
      if (!answer) return;
      config = answer.config;
      byId("warning").textContent = answer.warning ?? "";
      fill(byId("facts"), facts(topic, config));
      tab.configure?.(config);
    });
  }

  function show(state) {
    if (state.isStarting) return; // It may not have learnt of the topic yet.
    const last = topic;
    topic = state.topics.get(fields.name);
    if (last === null || topic?.id !== last?.id) watchSettings();
    byId("absent").hidden = Boolean(topic);
    byId("summary").hidden = !topic;
    fill(byId("topic-health"), topic ? [tag(...troubleOf(topic.trouble))] : []);
    if (topic) {
      fill(byId("facts"), facts(topic, config));
      drawChart(byId("throughput"), topic.history, "records", "--leader");
      drawChart(byId("growth"), topic.history, "bytes", "--leader", size);
    }
    tab.show?.(topic);
  }
  return { show, open: tab.open };
}
