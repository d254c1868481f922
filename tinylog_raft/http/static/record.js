// One record, whole.

import { bytesOf, hex, inline, isText, visible } from "./bytes.js";
import { parseTree, showTree } from "./json_tree.js";
import { button, byId, count, element, fact, get, link, mount, name, query, size, sum, time, topicPath } from "./page.js";
import { pagedTable } from "./table.js";

const TEXT_AT_ONCE = 256 << 10;
const HEX_AT_ONCE = 16 << 10;
const HEADER_COLUMNS = [
  ["Name", "text whole", ([header]) => inline(header)],
  ["Value", "text whole", ([, value]) => inline(value)],
];

// Megabytes of text would freeze the page, so they come a piece at a time.
function inPieces(length, atOnce, piece) {
  const shown = element("div");
  const more = button("Show more", add);
  let at = 0;
  function add() {
    shown.append(piece(at, Math.min(at + atOnce, length)));
    at += atOnce;
    if (at >= length) more.remove();
  }
  const both = element("div", "", shown, more);
  add();
  return both;
}

function hexLines(bytes, start, end) {
  const width = matchMedia("(max-width: 700px)").matches ? 8 : 16;
  const lines = [];
  for (let at = start; at < end; at += width) {
    const some = bytes.subarray(at, at + width);
    const text = String.fromCharCode(...some.map((byte) => (byte >= 32 && byte < 127 ? byte : 46)));
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(some).padEnd(3 * width)} ${text}\n`);
  }
  return element("pre", "", lines.join(""));
}

function download(content, filename) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(element("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function showField(section, title, field, filename) {
  const [controls, content] = [element("div", "controls", element("h2", "", title)), element("div", "content text")];
  section.append(controls, content);
  if (field === null || field === "") return content.append(inline(field));
  const bytes = bytesOf(field);
  const tree = isText(field) && parseTree(field);
  const whole = (at) => at + /[\udc00-\udfff]/.test(field.charAt(at)); // It never splits a character.
  const forms = {};
  if (tree) forms.JSON = () => showTree(tree);
  if (isText(field)) forms.Text = () => inPieces(field.length, TEXT_AT_ONCE, (from, to) => visible(field.slice(whole(from), whole(to))));
  forms.Hex = () => inPieces(bytes.length, HEX_AT_ONCE, (from, to) => hexLines(bytes, from, to));
  const choices = Object.entries(forms).map(([label, show]) =>
    button(label, ({ target }) => {
      for (const choice of choices) choice.ariaPressed = choice === target;
      content.replaceChildren(show());
    }),
  );
  const extension = tree ? "json" : isText(field) ? "txt" : "bin";
  const save = button("Download", () => download(bytes, `${filename}.${extension}`));
  controls.append(element("span", "quiet", count(bytes.length, "byte")), element("span", "pager", ...choices, save));
  choices[0].click();
}

function showRecord(record) {
  const { topic, partition, offset, timestamp, key, value, headers } = record;
  const filename = `${topic}-${partition}-${offset}`;
  byId("facts").append(
    fact("Partition", link(String(partition), "topic", { name: topic, partition, offset })),
    fact("Offset", String(offset)),
    fact("Time", time(timestamp, true)),
    fact("Size", size(sum([key, value, ...headers.flat()].map((field) => bytesOf(field).length)))),
  );
  byId("save").onclick = () => download(`${JSON.stringify(record)}\n`, `${filename}.jsonl`);
  showField(byId("key"), "Key", key, `${filename}-key`);
  showField(byId("value"), "Value", value, `${filename}-value`);
  const textOf = (pair) => pair.filter(isText).join("\n");
  pagedTable(byId("headers"), { title: "Headers", columns: HEADER_COLUMNS, textOf })(headers);
  byId("summary").hidden = false;
}

async function load({ topic = "", partition = "", offset = "" }, signal) {
  const absent = byId("absent");
  byId("subject").append(link(name(topic), "topic", { name: topic }), ` / partition ${partition}, offset ${offset}`);
  try {
    const path = `${topicPath(topic)}/partitions/${encodeURIComponent(partition)}/records`;
    const [record] = (await get(`${path}?${query({ offset, max: 1 })}`, signal)).records;
    if (record?.offset === Number(offset)) showRecord(record);
    else if (!record) absent.append("There is no committed record at this offset, or after it.");
    else {
      const next = link(`offset ${record.offset}`, "record", { topic, partition, offset: record.offset });
      absent.append("Compaction or a transaction has left no record at this offset. The next is at ", next, ".");
    }
  } catch (error) {
    absent.append(error.message);
  }
}

export function recordView(fields, signal) {
  mount(byId("view"), "record-view");
  load(fields, signal);
}
