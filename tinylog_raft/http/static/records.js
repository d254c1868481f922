// A topic's records, the newest first: the search form, its progress, and the pages.

import { bytesOf } from "./bytes.js";
import { address, byId, count, figure, mount } from "./page.js";
import { PAGE, recordHeading, recordRow, search, unavailableNote } from "./record_rows.js";
import { follow } from "./tail.js";

const TEXT_FIELDS = ["key", "text", "since", "until", "partition", "offset"];
const SWITCHES = ["hex", "tail"];
const newer = new Map(); // The address of the page before each one that was reached with "Older".

function parseKey({ key, hex }) {
  if (key === undefined) return null;
  if (!hex) return bytesOf(key);
  const digits = key.replace(/^\s*0x|\s/gi, "");
  if (!/^([0-9a-f]{2})*$/i.test(digits)) throw new Error("a key in hex is pairs of digits, like 00 00 00 2a");
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

function parseTime(text) {
  if (text === undefined) return null;
  const ms = Date.parse(`${text}Z`);
  if (Number.isNaN(ms)) throw new Error(`${text} is not a time`);
  return Math.max(ms, 0);
}

function conditionsOf(fields) {
  const { text, since, until, partition, offset, tail } = fields;
  if (offset !== undefined && partition === undefined) throw new Error("an offset needs a partition");
  const where = offset === undefined || tail ? { partition } : { ranges: `${partition}:0:${Number(offset) + 1}` };
  return { key: parseKey(fields), text, since: parseTime(since), until: parseTime(until), ...where };
}

// Fills one page, in as many requests as that takes. Stopping only has to send no more.
function browse(fields, conditions, leaving) {
  const [body, progress, status] = [byId("record-rows"), byId("progress"), byId("records-status")];
  const isSearch = [conditions.key, conditions.text, conditions.since, conditions.until].some((each) => each != null);
  let { cursor } = fields;
  let covered = "";

  function showState(isRunning, text) {
    progress.hidden = byId("stop").hidden = !isRunning;
    byId("resume").hidden = isRunning || cursor === null || body.children.length >= PAGE;
    byId("older").disabled = isRunning || !cursor || !body.children.length;
    status.textContent = text;
  }

  async function run() {
    const running = new AbortController();
    const stop = () => running.abort();
    leaving.addEventListener("abort", stop);
    byId("stop").onclick = stop;
    byId("records-note").textContent = "";
    const found = () => count(body.children.length, "record");
    try {
      while (cursor !== null && body.children.length < PAGE) {
        showState(true, `${isSearch ? "Searching" : "Reading"}…${covered}`);
        const page = await search(fields.name, { ...conditions, cursor, max: PAGE - body.children.length }, running.signal);
        body.append(...page.records.map(recordRow));
        ({ cursor } = page);
        progress.value = page.total ? page.searched / page.total : 1;
        covered = isSearch ? ` Searched ${figure(page.searched)} of ${count(page.total, "offset")}.` : "";
        byId("records-note").textContent = unavailableNote(page.unavailable);
      }
      showState(false, `${found()}${cursor === null && body.children.length ? ", and none older" : ""}.${covered}`);
    } catch (error) {
      if (leaving.aborted) return;
      if (!running.signal.aborted) byId("records-note").textContent = error.message;
      showState(false, `Stopped after ${found()}.${covered}`);
    }
  }

  const here = address("topic", fields);
  byId("resume").onclick = run;
  byId("older").onclick = () => {
    const next = address("topic", { ...fields, cursor });
    newer.set(next, here);
    location.hash = next;
    byId("search").scrollIntoView();
  };
  byId("newer").onclick = () => (location.hash = newer.get(here));
  byId("newest").onclick = () => (location.hash = address("topic", { ...fields, cursor: null }));
  byId("newer").disabled = !newer.has(here);
  byId("newest").disabled = !fields.cursor;
  byId("pages").hidden = false;
  progress.value = 0;
  run();
}

export function recordList(section, firstFields, signal) {
  mount(section, "record-list");
  byId("record-rows").before(recordHeading());
  const form = byId("search");
  let fields = firstFields;
  let topic = null; // It is null until the first poll, and undefined while there is no such topic.
  let reading = new AbortController();
  let tail = null;
  signal.addEventListener("abort", () => reading.abort());

  function start() {
    reading.abort();
    [reading, tail] = [new AbortController(), null];
    for (const id of ["record-rows", "records-status", "records-note"]) byId(id).replaceChildren();
    for (const id of ["progress", "stop", "resume", "pages"]) byId(id).hidden = true;
    try {
      const conditions = conditionsOf(fields);
      if (fields.tail) tail = follow(fields.name, conditions, reading.signal);
      else if (topic !== undefined) browse(fields, conditions, reading.signal);
      if (topic !== null) tail?.(topic);
    } catch (error) {
      byId("records-note").textContent = error.message;
    }
  }

  function open(given) {
    fields = { name: "", ...given };
    for (const field of TEXT_FIELDS) form.elements[field].value = fields[field] ?? "";
    for (const field of SWITCHES) form.elements[field].checked = Boolean(fields[field]);
    start();
  }

  function show(latest) {
    const isAnother = topic === null ? !latest : topic?.id !== latest?.id;
    topic = latest;
    byId("held").hidden = !topic?.partitions.some(({ isHeld }) => isHeld);
    if (tail) tail(topic);
    else if (isAnother) start();
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    const given = [...new FormData(form)].filter(([, value]) => value !== "");
    const next = address("topic", { name: fields.name, ...Object.fromEntries(given) });
    if (next === address("topic", fields)) start();
    else location.hash = next;
  };
  form.onreset = () => (location.hash = address("topic", { name: fields.name }));
  form.elements.tail.onchange = () => form.requestSubmit();
  open(fields);
  return { show, open };
}
