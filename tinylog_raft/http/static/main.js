// Polls the node, and shows the view that the address names.
//
// A view is a function of its address's fields and of a signal that the user has left it. It may
// return `show(state)`, which gets each poll, and `open(fields)`, which gets a change of its fields.

import { clusterView } from "./cluster.js";
import { groupsView, groupView } from "./groups.js";
import { byId, count, element, fill, get, place, repeat, time } from "./page.js";
import { recordView } from "./record.js";
import { complete } from "./state.js";
import { topicsView, topicView } from "./topics.js";

const POLL_MS = 1000;
const VIEWS = new Map([
  ["", [clusterView, "Cluster"]],
  ["topics", [topicsView, "Topics"]],
  ["topic", [topicView, "Topics"]],
  ["record", [recordView, "Topics"]],
  ["groups", [groupsView, "Groups"]],
  ["group", [groupView, "Groups"]],
]);
let state = null;
let lastHeard = null;
let current = null;

function navigate() {
  const { view, fields } = place();
  const key = JSON.stringify([view, fields.name, fields.tab]);
  if (current?.key === key && current.open) return current.open(fields);
  current?.leaving.abort();
  const [make, section] = VIEWS.get(view) ?? VIEWS.get("");
  for (const link of byId("sections").children) link.ariaCurrent = link.textContent === section ? "page" : null;
  document.title = `${fields.name ?? fields.topic ?? section} · tinylog`;
  const leaving = new AbortController();
  current = { key, leaving, ...make(fields, leaving.signal) };
  if (state) current.show?.(state);
  scrollTo(0, 0);
}

function showHealth(tone, text) {
  Object.assign(byId("health"), { className: `tag ${tone}`, textContent: text });
  byId("problems").className = tone === "bad" ? "severe" : "";
}

function showStatus({ status, node, unwritable }) {
  const { healthy, controller, cluster_id, problems, warnings } = status;
  if (unwritable) showHealth("bad", `writes refused in ${count(unwritable, "partition")}`);
  else if (controller === null) showHealth("bad", "no controller");
  else showHealth(healthy ? "good" : "warn", healthy ? "healthy" : "needs attention");
  byId("viewpoint").textContent = cluster_id ? `cluster ${cluster_id}, as node ${node} sees it` : "";
  fill(byId("problems"), [...problems, ...warnings].map((line) => element("li", "", line)));
}

function showFailure(error) {
  const what = error.status ? `refuses this page: ${error.message}` : "is unreachable";
  const since = lastHeard ? ` What you see is from ${time(lastHeard)}.` : "";
  byId("unreachable").textContent = `The node at ${location.host} ${what}.${since} Trying again; any other node serves this page too.`;
  showHealth("bad", error.status ? "refused" : "unreachable");
}

async function refresh() {
  const answer = await get("dashboard/state").catch(showFailure);
  document.body.classList.toggle("stale", !answer);
  byId("unreachable").hidden = Boolean(answer);
  if (!answer) return POLL_MS;
  [state, lastHeard] = [complete(answer), Date.now()];
  showStatus(state);
  current.show?.(state);
  // Each poll costs every node some work for each partition.
  return Math.min(Math.max(POLL_MS, 2 * state.partitions.length), 5 * POLL_MS);
}

addEventListener("hashchange", navigate);
navigate();
repeat(refresh);
