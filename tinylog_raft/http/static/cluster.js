// The cluster: its nodes, moves, open transactions, partitions and events.

import { drawChart } from "./chart.js";
import { byId, count, element, figure, fill, get, link, mount, name, remember, tag, time, watch } from "./page.js";
import { partitionTable } from "./partitions.js";
import { pagedTable } from "./table.js";

const MOVES_SHOWN = 10;
const TRANSACTIONS_POLL_MS = 3000;
const EVENTS = {
  elected: (node, names) => ["", `node ${node} now leads `, ...names],
  forced: (node, names) => ["bad", `node ${node} now leads `, ...names, "; records may have been lost"],
  leaderless: (_, names) => ["bad", "no leader for ", ...names],
  left: (node, names) => ["warn", `node ${node} left the ISR of `, ...names],
  joined: (node, names) => ["good", `node ${node} joined the ISR of `, ...names],
  controller: (node) => (node === null ? ["bad", "no controller"] : ["", `node ${node} is the controller`]),
  member: (node, [state]) => [state.textContent === "up" ? "good" : "warn", `node ${node} is `, state],
};
const TRANSACTION_COLUMNS = [
  ["Transactional id", "title", ({ id }) => name(id)],
  ["State", "", ({ state }) => state],
  ["Open for", "number", ({ open_for_ms }) => `${figure(open_for_ms / 1000)} s`],
  ["Timeout", "number", ({ timeout_ms }) => `${figure(timeout_ms / 1000)} s`],
];

function nodeCard({ id, address, state, voter, leaving, rack }, { status, partitions, conditions }) {
  const led = partitions.filter((p) => p.leader === id).length;
  const held = count(partitions.filter((p) => p.ends.some(([node]) => node === id)).length, "partition");
  const tags = [tag({ up: "good", down: "bad" }[state] ?? "warn", state)];
  if (conditions[id]) tags.push(tag("warn", conditions[id]));
  if (leaving) tags.push(tag("warn", "leaving"));
  if (id === status.controller) tags.push(tag("", "controller"));
  if (!voter) tags.push(tag("quiet", "no vote"));
  if (rack) tags.push(tag("quiet", `rack ${rack}`));
  const work = state === "down" ? `serves none of its ${held}` : `leads ${figure(led)} of its ${held}`;
  return element(
    "div", "node",
    element("div", "", element("b", "", `node ${id}`), ...tags),
    element("div", "quiet", `${address} · ${work}`),
  );
}

function eventLine({ at_ms, kind, node, names, more }) {
  const listed = names.flatMap((each) => [", ", name(each)]).slice(1);
  const [tone, ...text] = EVENTS[kind](node, more ? [...listed, ` and ${figure(more)} more`] : listed);
  return element("li", "", element("time", "", time(at_ms)), element("div", tone, ...text));
}

function moveLine({ topic, partition, source, target, copied, total }) {
  const rest = ` from ${source.join(", ")} to ${target.join(", ")}: ${figure(copied)} of ${figure(total)} copied`;
  return element("li", "", link(name(`${topic}-${partition}`), "topic", { name: topic, tab: "partitions" }), rest);
}

// Reporting progress queries every node, so it is skipped while the cluster is settled.
async function showMoves(section, { settled }) {
  const status = settled ? { moves: [] } : await get("v1/status").catch(() => null);
  if (!status) return;
  const { moves } = status;
  const lines = moves.slice(0, MOVES_SHOWN).map(moveLine);
  if (moves.length > MOVES_SHOWN) lines.push(element("li", "quiet", `and ${figure(moves.length - MOVES_SHOWN)} more`));
  fill(section.querySelector("ul"), lines);
  section.hidden = !moves.length;
}

function watchTransactions(signal) {
  const section = byId("transactions");
  const setItems = pagedTable(section, {
    title: "Open transactions", columns: TRANSACTION_COLUMNS, textOf: ({ id }) => id, perPage: 5,
  });
  watch("v1/transactions", TRANSACTIONS_POLL_MS, signal, (answer, error) => {
    byId("transactions-note").textContent = error ? `This list is out of date: ${error.message}` : "";
    section.hidden = false;
    if (error) return;
    const open = answer.transactions.filter(({ open_for_ms }) => open_for_ms !== null);
    setItems(open.sort((a, b) => b.open_for_ms - a.open_for_ms));
    section.hidden = !open.length;
  });
}

export function clusterView(fields, signal) {
  mount(byId("view"), "cluster-view");
  const internal = Object.assign(element("input"), { type: "checkbox", checked: "internal" in fields });
  const setPartitions = partitionTable(byId("partitions"), [element("label", "", internal, " Internal")]);
  watchTransactions(signal);

  function show(state) {
    const showPartitions = () => setPartitions(state.partitions.filter((p) => internal.checked || !p.internal));
    internal.onchange = () => {
      remember({ internal: internal.checked ? "1" : null });
      showPartitions();
    };
    showPartitions();
    fill(byId("nodes"), state.status.nodes.map((node) => nodeCard(node, state)));
    fill(byId("events"), state.events.map(eventLine).reverse());
    drawChart(byId("throughput"), state.cluster.history, "records", "--leader");
    drawChart(byId("lag"), state.cluster.history, "lag", "--behind");
    showMoves(byId("moving"), state.status);
  }
  return { show };
}
