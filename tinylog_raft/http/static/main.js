// Polls the node, and shows the cluster as a whole.

import { Chart } from "./chart.js";
import { showGroups } from "./groups.js";
import { showMoves } from "./moves.js";
import { byId, clock, element, figure, fill, get, repeat } from "./page.js";
import { lagOf, showPartitions } from "./partitions.js";

const POLL_MS = 1000;
const GROUPS_POLL_MS = 3000;
const EVENTS = {
  elected: (node, names) => ["", `node ${node} now leads ${names}`],
  forced: (node, names) => ["bad", `node ${node} now leads ${names}; records may have been lost`],
  leaderless: (_, names) => ["bad", `no leader for ${names}`],
  left: (node, names) => ["warn", `node ${node} left the ISR of ${names}`],
  joined: (node, names) => ["good", `node ${node} joined the ISR of ${names}`],
  controller: (node) => (node === null ? ["bad", "no controller"] : ["", `node ${node} is the controller`]),
  member: (node, state) => [state === "up" ? "good" : "warn", `node ${node} is ${state}`],
};
const throughput = new Chart(byId("throughput"), "--leader");
const lag = new Chart(byId("lag"), "--behind");
let lastCommitted = new Map();
let lastHeard = null;

function showHealth(tone, text) {
  Object.assign(byId("health"), { className: `tag ${tone}`, textContent: text });
}

function nodeCard({ id, address, state, voter, leaving, rack }, { status, partitions }) {
  const led = partitions.filter((p) => p.leader === id).length;
  const held = partitions.filter((p) => p.ends.some(([node]) => node === id)).length;
  const tone = { up: "good", down: "bad" }[state] ?? "warn";
  const tags = [element("span", `tag ${tone}`, state)];
  if (leaving) tags.push(element("span", "tag warn", "leaving"));
  if (id === status.controller) tags.push(element("span", "tag", "controller"));
  if (!voter) tags.push(element("span", "tag quiet", "no vote"));
  if (rack) tags.push(element("span", "tag quiet", `rack ${rack}`));
  return element(
    "div", "node",
    element("div", "", element("b", "", `node ${id}`), ...tags),
    element("div", "quiet", `${address} · leads ${figure(led)} of its ${figure(held)} partitions`),
  );
}

function eventLine({ at_ms, kind, node, names, more }) {
  const [tone, text] = EVENTS[kind](node, names.join(", ") + (more ? ` and ${figure(more)} more` : ""));
  return element("li", "", element("time", "", clock(at_ms)), element("span", tone, text));
}

function showCharts(partitions) {
  const now = performance.now();
  const committed = new Map();
  let rate = 0;
  for (const { id, internal, committed: offset } of partitions) {
    if (internal || offset === null) continue;
    const last = lastCommitted.get(id);
    if (last) rate += (1000 * Math.max(offset - last.offset, 0)) / (now - last.at);
    committed.set(id, { offset, at: now });
  }
  if (lastCommitted.size || !committed.size) throughput.add(now, rate);
  lastCommitted = committed;
  lag.add(now, Math.max(0, ...partitions.map(lagOf)));
}

function show(state) {
  const { healthy, cluster_id, nodes, problems, warnings } = state.status;
  showHealth(healthy ? "good" : "warn", healthy ? "healthy" : "needs attention");
  byId("viewpoint").textContent = cluster_id ? `cluster ${cluster_id}, as node ${state.node} sees it` : "";
  fill(byId("problems"), [...problems, ...warnings].map((line) => element("li", "", line)));
  fill(byId("nodes"), nodes.map((node) => nodeCard(node, state)));
  fill(byId("events"), state.events.map(eventLine).reverse());
  showPartitions(state);
  showCharts(state.partitions);
}

async function refresh() {
  const state = await get("dashboard/state").catch(() => null);
  document.body.classList.toggle("stale", !state);
  byId("unreachable").hidden = Boolean(state);
  if (!state) {
    const since = lastHeard ? ` What you see is from ${clock(lastHeard)}.` : "";
    byId("unreachable").textContent = `The node at ${location.host} is unreachable.${since} Trying again; any other node serves this page too.`;
    showHealth("bad", "unreachable");
    return POLL_MS;
  }
  lastHeard = Date.now();
  show(state);
  await showMoves(state.status);
  // Each poll costs every node some work for each partition.
  return Math.min(Math.max(POLL_MS, 2 * state.partitions.length), 5 * POLL_MS);
}

repeat(refresh);
repeat(() => showGroups().then(() => GROUPS_POLL_MS));
