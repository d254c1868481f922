// Works out what the views need from each poll of the cluster: health, topics and rates.

import { byName, sum, total } from "./page.js";

export const HISTORY_MS = 60_000;
const TROUBLES = [["good", "healthy"], ["warn", "replica behind"], ["bad", "writes refused"], ["bad", "no leader"]];

let before = new Map(); // Each partition's figures at the last poll that knew them, by its id.
let histories = new Map(); // By the id of a topic's first partition, or by "cluster".

export const troubleOf = (level) => TROUBLES[level];

function completePartition(partition, down, now) {
  const { id, isr, ends, committed, stable, size, min_isr } = partition;
  // Without a quorum the metadata cannot change, so it still names nodes that are dead.
  const leader = down.has(partition.leader) ? null : partition.leader;
  const inSync = isr.filter((node) => !down.has(node));
  const trouble = leader === null ? 3 : inSync.length < min_isr ? 2 : inSync.length < ends.length ? 1 : 0;
  const furthest = Math.max(0, ...ends.map(([, end]) => end));
  const lags = ends.map(([, end]) => (end === null || committed === null ? null : furthest - end));
  const last = committed === null ? null : before.get(id);
  const rate = (from, to) => (from == null || to == null ? null : (1000 * Math.max(to - from, 0)) / (now - last.at));
  const rates = { records: rate(last?.committed, committed), bytes: rate(last?.size, size) };
  const isHeld = stable !== null && stable < committed; // By an open transaction.
  return Object.assign(partition, { leader, inSync, isHeld, trouble, furthest, lags, ...rates });
}

function summary(partitions) {
  const of = (field) => total(partitions.map((partition) => partition[field]));
  const lags = partitions.flatMap((partition) => partition.lags);
  return {
    partitions,
    trouble: Math.max(0, ...partitions.map((partition) => partition.trouble)),
    size: of("size"),
    records: of("records"),
    bytes: of("bytes"),
    offsets: total(partitions.map(({ start, committed }) => (committed === null ? null : committed - start))),
    lag: { value: lags.reduce((a, b) => Math.max(a, b), 0), isWhole: !lags.includes(null) },
  };
}

export function complete(state) {
  const now = performance.now();
  const down = new Set(state.status.nodes.filter((node) => node.state === "down").map((node) => node.id));
  const { partitions } = state;
  partitions.sort((a, b) => (a.topic === b.topic ? a.index - b.index : byName(a.topic, b.topic) || (a.topic < b.topic ? -1 : 1)));
  const byTopic = new Map();
  for (const partition of partitions) {
    if (!byTopic.has(partition.topic)) byTopic.set(partition.topic, []);
    byTopic.get(partition.topic).push(completePartition(partition, down, now));
  }
  const known = partitions.filter(({ committed }) => committed !== null);
  before = new Map(known.map(({ id, committed, size }) => [id, { committed, size, at: now }]));

  const kept = new Map();
  function withHistory(key, { records, bytes, lag, ...rest }) {
    const recent = (histories.get(key) ?? []).filter(({ at }) => now - at <= HISTORY_MS);
    kept.set(key, [...recent, { at: now, records, bytes, lag }]);
    return { ...rest, records, history: kept.get(key) };
  }
  state.topics = new Map();
  for (const [name, own] of byTopic) {
    const { id, internal, commit } = own[0];
    state.topics.set(name, { name, id, internal, commit, ...withHistory(id, summary(own)) });
  }
  const { records } = summary(partitions.filter((partition) => !partition.internal));
  state.cluster = withHistory("cluster", { ...summary(partitions), records });
  state.unwritable = sum(partitions.map(({ trouble }) => Number(trouble >= 2)));
  state.isStarting = (state.status.nodes.find(({ id }) => id === state.node)?.state ?? "starting") === "starting";
  histories = kept;
  return state;
}
