// Follows a topic's new records. Each poll of the cluster tells which partitions have grown.

import { byId, count } from "./page.js";
import { markRow, recordRow, search, unavailableNote } from "./record_rows.js";

const KEPT = 200;
const RANGES_AT_ONCE = 250;

const endOf = ({ stable, committed }) => stable ?? committed;

// Returns the function to call with each poll's topic, or with undefined if there is no such topic.
export function follow(name, { partition: only, ...conditions }, signal) {
  const [body, status, note] = [byId("record-rows"), byId("records-status"), byId("records-note")];
  let id = null; // Of the topic that is being followed. It is undefined while there is none.
  let seen = null; // The offset from which each partition's records are new.
  let isBusy = false;

  function prepend(rows) {
    body.prepend(...rows);
    while (body.children.length > KEPT) body.lastChild.remove();
  }

  async function showNewest(partitions) {
    const { records, unavailable } = await search(name, { ...conditions, partition: only }, signal);
    prepend(records.map(recordRow));
    seen = new Map(partitions.map((each) => [each.index, unavailable.includes(each.index) ? 0 : (endOf(each) ?? 0)]));
    for (const { partition, offset } of records) seen.set(partition, Math.max(seen.get(partition) ?? 0, offset + 1));
  }

  async function showNew(partitions) {
    const startOf = ({ index }) => seen.get(index) ?? 0;
    const grown = partitions.filter((each) => endOf(each) > startOf(each));
    const missing = partitions.filter((each) => endOf(each) === null).map(({ index }) => index);
    const records = [];
    let skipped = 0;
    try {
      for (let at = 0; at < grown.length; at += RANGES_AT_ONCE) {
        const some = grown.slice(at, at + RANGES_AT_ONCE);
        const ranges = some.map((each) => `${each.index}:${startOf(each)}:${endOf(each)}`).join();
        const page = await search(name, { ...conditions, ranges }, signal);
        for (const each of some) if (!page.unavailable.includes(each.index)) seen.set(each.index, endOf(each));
        records.push(...page.records);
        missing.push(...page.unavailable);
        skipped += page.total - page.searched;
      }
    } finally {
      if (grown.length > RANGES_AT_ONCE) records.sort((a, b) => b.timestamp - a.timestamp);
      skipped += records.splice(KEPT - 1).length;
      const marks = skipped ? [markRow(`Skipped ${count(skipped, "offset")} here, to keep up.`)] : [];
      prepend([...records.map(recordRow), ...marks]);
    }
    return missing;
  }

  return async (topic) => {
    if (isBusy) return;
    if (id !== null && id !== topic?.id) {
      const change = !topic ? "deleted" : id === undefined ? "created" : "deleted and created again";
      prepend([markRow(`The topic was ${change}.`)]);
      seen = new Map();
    }
    id = topic?.id;
    status.textContent = topic ? "Following new records." : "Waiting for the topic.";
    note.textContent = topic ? note.textContent : "";
    if (!topic) return;
    const partitions = topic.partitions.filter(({ index }) => only === undefined || index === Number(only));
    isBusy = true;
    try {
      if (!seen) await showNewest(partitions);
      note.textContent = unavailableNote(await showNew(partitions));
    } catch (error) {
      if (!signal.aborted) note.textContent = error.message;
    } finally {
      isBusy = false;
    }
  };
}
