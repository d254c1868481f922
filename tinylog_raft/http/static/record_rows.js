// The rows of a list of records, and the request that gets them.

import { bytesOf, inline } from "./bytes.js";
import { element, figure, get, link, query, time, topicPath } from "./page.js";
import { heading, row } from "./table.js";

export const PAGE = 50;
const PREVIEW_BYTES = 200;

function header(field) {
  // The preview does not say how long a header is, so one that fills it may be cut.
  return element("span", "", inline(field), bytesOf(field).length > PREVIEW_BYTES - 4 ? "…" : "");
}

function headers({ headers: pairs, header_count: count }) {
  const lines = pairs.slice(0, 3).map(([name, value]) => element("div", "", header(name), "=", header(value)));
  return count > lines.length ? [...lines, element("div", "quiet", `${figure(count)} in all`)] : lines;
}

const COLUMNS = [
  ["Time", "time", ({ timestamp }) => time(timestamp, true)],
  ["Partition", "number partition", ({ partition }) => partition],
  ["Offset", "number offset", ({ topic, partition, offset }) => link(String(offset), "record", { topic, partition, offset })],
  ["Key", "text key whole", ({ key, key_size }) => inline(key, key_size)],
  ["Value", "text value whole", ({ value, value_size }) => inline(value, value_size)],
  ["Headers", "text headers whole", headers],
];

export const recordHeading = () => heading(COLUMNS);
export const recordRow = (record) => row(COLUMNS, record);

export function markRow(text) {
  return element("tr", "gap", Object.assign(element("td", "whole", text), { colSpan: COLUMNS.length }));
}

// A key is bytes, which only an escape for each of them can carry in a URL.
export function search(topic, { key, ...rest }, signal) {
  const escaped = key ? `&key=${Array.from(key, (byte) => `%${byte.toString(16).padStart(2, "0")}`).join("")}` : "";
  return get(`${topicPath(topic)}/search?${query({ max: PAGE, preview: PREVIEW_BYTES, ...rest })}${escaped}`, signal);
}

export function unavailableNote(partitions) {
  if (!partitions.length) return "";
  const more = partitions.length > 10 ? ` and ${figure(partitions.length - 10)} more` : "";
  return `The records of partition ${partitions.slice(0, 10).join(", ")}${more} cannot be read now, and are missing here.`;
}
