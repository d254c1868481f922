// A page of partitions, the troubled ones first, with a bar for each replica.

import { byId, element, figure, link } from "./page.js";
import { browse } from "./records.js";

const PAGE = 20;
const byName = new Intl.Collator("en", { numeric: true }).compare;
let partitions = [];
let down = new Set();
let page = 0;
let rows = new Map(); // Kept between refreshes, so that the bars slide.

const nameOf = (partition) => `${partition.topic}-${partition.index}`;
const furthest = (partition) => Math.max(0, ...partition.ends.map(([, end]) => end));
const inSync = (partition) => partition.isr.filter((node) => !down.has(node));

export function lagOf(partition) {
  const top = furthest(partition);
  return Math.max(...partition.ends.map(([, end]) => top - (end ?? top)));
}

function trouble(partition) {
  const { leader, min_isr, ends } = partition;
  const count = inSync(partition).length;
  if (leader === null || down.has(leader) || count < min_isr) return 2;
  return count < ends.length ? 1 : 0;
}

function newRow(partition) {
  const bars = partition.ends.map(([node]) => {
    const track = element("div", "track", element("i", ""), element("i", "mark"));
    return element("div", "replica", element("span", "quiet", `node ${node}`), track, element("span", ""));
  });
  const name = link(nameOf(partition), () => browse(partition.topic, partition.index));
  const cells = ["epoch", "isr", "committed"].map((kind) => element("td", `number ${kind}`));
  const title = element("td", "", name, element("div", "quiet", partition.commit));
  return element("tr", "", title, ...cells, element("td", "bars", ...bars));
}

function update(row, partition) {
  const [, epoch, isr, committed, bars] = row.children;
  const synced = inSync(partition);
  const top = furthest(partition);
  const start = partition.start ?? 0;
  const share = (offset) => `${top > start ? (100 * Math.max(offset - start, 0)) / (top - start) : 0}%`;
  epoch.textContent = partition.epoch;
  isr.textContent = `${synced.length} of ${partition.ends.length}`;
  isr.className = `number isr ${["", "warn", "bad"][trouble(partition)]}`;
  committed.textContent = partition.leader === null ? "no leader" : figure(partition.committed);
  partition.ends.forEach(([node, end], at) => {
    const [, track, label] = bars.children[at].children;
    const [bar, mark] = track.children;
    const role = !synced.includes(node) ? "behind" : node === partition.leader ? "leader" : "follower";
    bar.className = role;
    bar.style.width = share(end);
    mark.hidden = partition.committed === null;
    mark.style.left = share(partition.committed);
    label.className = role === "behind" ? "warn" : "";
    label.textContent = end === null ? "no answer" : figure(end) + (end < top ? ` (−${figure(top - end)})` : "");
  });
  return row;
}

function draw() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const withInternal = byId("internal").checked;
  const matching = partitions
    .filter((p) => (withInternal || !p.internal) && nameOf(p).toLowerCase().includes(wanted))
    .sort((a, b) => trouble(b) - trouble(a) || byName(a.topic, b.topic) || a.index - b.index);
  page = Math.max(0, Math.min(page, Math.ceil(matching.length / PAGE) - 1));
  const shown = matching.slice(page * PAGE, (page + 1) * PAGE);
  const last = page * PAGE + shown.length;
  rows = new Map(
    shown.map((partition) => {
      const key = `${partition.id} ${partition.ends.map(([node]) => node)}`;
      return [key, update(rows.get(key) ?? newRow(partition), partition)];
    }),
  );
  const [body, next] = [byId("partitions"), [...rows.values()]];
  if (next.length !== body.children.length || next.some((row, at) => row !== body.children[at])) {
    body.replaceChildren(...next);
  }
  byId("shown").textContent = last ? `${page * PAGE + 1}–${last} of ${figure(matching.length)}` : "none";
  byId("previous").disabled = page === 0;
  byId("next").disabled = last === matching.length;
}

function turnTo(number) {
  page = number;
  draw();
}

export function showPartitions(state) {
  partitions = state.partitions;
  down = new Set(state.status.nodes.filter((node) => node.state === "down").map((node) => node.id));
  draw();
}

byId("filter").oninput = byId("internal").onchange = () => turnTo(0);
byId("previous").onclick = () => turnTo(page - 1);
byId("next").onclick = () => turnTo(page + 1);
