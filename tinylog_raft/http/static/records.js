// The record browser.

import { byId, element, get, pause } from "./page.js";

const PAGE = 20;
const KEPT = 200;
const SHOWN_LENGTH = 1000;
const WAIT_S = 10;
const form = byId("browse");
const fields = form.elements;
let reading = new AbortController();

function text(bytes) {
  if (bytes === null) return element("span", "quiet", "null");
  const whole = typeof bytes === "string" ? bytes : bytes.base64;
  const cut = whole.length > SHOWN_LENGTH ? element("span", "quiet", " … cut short") : "";
  const kind = whole === bytes ? "" : element("span", "quiet", "base64 ");
  return element("span", "", kind, whole.slice(0, SHOWN_LENGTH), cut);
}

function row({ offset, timestamp, key, value, headers }) {
  const time = new Date(timestamp).toJSON() ?? timestamp;
  const pairs = headers.slice(0, PAGE).map(([name, bytes]) => element("div", "", text(name), "=", text(bytes)));
  return element(
    "tr", "",
    element("td", "number", offset),
    element("td", "", element("time", "", time)),
    element("td", "text", text(key)),
    element("td", "text", text(value)),
    element("td", "text", ...pairs, headers.length > PAGE ? "…" : ""),
  );
}

function append(records) {
  const [body, scroller] = [byId("records"), byId("scroller")];
  const wasAtEnd = scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - 4;
  body.append(...records.map(row));
  while (body.children.length > KEPT) body.firstChild.remove();
  if (wasAtEnd && fields.tail.checked) scroller.scrollTop = scroller.scrollHeight;
}

async function newest(topic, index, signal) {
  const partition = (await get(topic, signal)).partitions[index];
  if (!partition) throw Object.assign(new Error(`there is no partition ${index}`), { status: 404 });
  if (partition.high_watermark === null) throw new Error("this partition has no leader");
  return Math.max(partition.log_start, partition.high_watermark - PAGE);
}

async function read() {
  reading.abort();
  const { signal } = (reading = new AbortController());
  const topic = `v1/topics/${encodeURIComponent(fields.topic.value.trim())}`;
  const index = fields.partition.valueAsNumber;
  const note = byId("records-note");
  let offset = fields.offset.value === "" ? null : fields.offset.valueAsNumber;
  let query = `max=${PAGE}`;
  byId("records").replaceChildren();
  do {
    try {
      offset ??= await newest(topic, index, signal);
      const reply = await get(`${topic}/partitions/${index}/records?offset=${offset}&${query}`, signal);
      append(reply.records);
      offset = reply.next_offset;
      note.textContent = `next offset ${offset}, high watermark ${reply.high_watermark}`;
      // A busy partition grows faster than this reads, so a tail skips to the newest records.
      if (fields.tail.checked && reply.high_watermark - offset > KEPT) {
        offset = reply.high_watermark - PAGE;
        note.textContent += "; skipping ahead";
      }
      query = `max=${KEPT}&wait=${WAIT_S}`;
    } catch (error) {
      if (signal.aborted) return;
      note.textContent = error.message;
      if (error.status < 500) return;
    }
    await pause(500);
  } while (fields.tail.checked && !signal.aborted);
}

export function browse(topic, index) {
  [fields.topic.value, fields.partition.value, fields.offset.value] = [topic, index, ""];
  form.scrollIntoView({ block: "center" });
  read();
}

form.onsubmit = (event) => {
  event.preventDefault();
  read();
};
fields.tail.onchange = () => (fields.tail.checked ? form.requestSubmit() : reading.abort());
