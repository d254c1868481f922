// A table of partitions, the troubled ones first, with a bar for each replica.

import { byId, element, figure, link, name, size } from "./page.js";
import { troubleOf } from "./state.js";
import { pagedTable } from "./table.js";

const nameOf = ({ topic, index }) => `${topic}-${index}`;

function title(partition) {
  const records = link(name(nameOf(partition)), "topic", { name: partition.topic, partition: partition.index });
  return [records, element("div", "quiet", `${partition.commit}, epoch ${partition.epoch}`)];
}

function isr({ inSync, ends, trouble }) {
  return element("span", trouble ? troubleOf(trouble)[0] : "", `${inSync.length} of ${ends.length}`);
}

function highWatermark({ leader, committed, stable, isHeld }) {
  if (leader === null) return element("span", "bad", "no leader");
  return [figure(committed), isHeld ? element("div", "warn", `open transaction at ${figure(stable)}`) : ""];
}

function bars({ ends, inSync, leader, start, furthest, committed }) {
  const share = (offset) => `${furthest > start ? (100 * Math.max(offset - start, 0)) / (furthest - start) : 0}%`;
  return ends.map(([node, end]) => {
    const role = !inSync.includes(node) ? "behind" : node === leader ? "leader" : "follower";
    const [bar, mark] = [element("i", role), element("i", "mark")];
    bar.style.width = share(end);
    mark.style.left = share(committed);
    mark.hidden = committed === null;
    const label = end === null ? "no answer" : figure(end) + (end < furthest ? ` (−${figure(furthest - end)})` : "");
    return element(
      "div", "replica",
      element("span", "quiet", `node ${node}`),
      element("div", "track", bar, mark),
      element("span", role === "behind" ? "warn" : "", label),
    );
  });
}

const COLUMNS = [
  ["Partition", "title", title],
  ["ISR", "number isr", isr],
  ["Size", "number", (partition) => size(partition.size)],
  ["High watermark", "number committed", highWatermark],
  ["Replicas and their log ends", "bars whole", bars],
];

export function partitionTable(section, extras = []) {
  section.append(byId("legend").content.cloneNode(true));
  const setItems = pagedTable(section, { title: "Partitions", columns: COLUMNS, textOf: nameOf, perPage: 20, extras });
  return (partitions) => setItems([...partitions].sort((a, b) => b.trouble - a.trouble));
}
