// Helpers that every view uses. Strings reach the page only as text nodes.

const PATIENCE_MS = 8000;
const numbers = new Intl.NumberFormat("en");
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export const byId = (id) => document.getElementById(id);
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const figure = (value) => (value == null ? "unknown" : numbers.format(Math.round(value)));
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function size(bytes) {
  if (bytes == null) return "unknown";
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${UNITS[power]}`;
}

// Formats a result that may lack some of its parts. It never shows an unknown as 0.
export function partly({ value, isWhole }, format = figure) {
  return isWhole ? format(value) : value ? `at least ${format(value)}` : "unknown";
}

export const total = (values) => ({ value: sum(values), isWhole: !values.includes(null) });

export function time(ms, withFraction = false) {
  const text = ms < 0 ? null : new Date(ms).toJSON();
  if (!text) return ms < 0 ? "no time" : `${ms} ms`;
  return `${text.slice(0, withFraction ? -1 : -5).replace("T", " ")} UTC`;
}

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const tag = (tone, text) => element("span", `tag ${tone}`, text);
export const button = (text, onclick) => Object.assign(element("button", "", text), { type: "button", onclick });
export const fact = (label, ...value) => element("div", "", element("dt", "", label), element("dd", "", ...value));

// A name stays on one line if it fits on one, and otherwise breaks between its words.
export function name(text) {
  const words = text.split(/(?<=[._/])(?![._/])/);
  return element("span", "name", ...words.flatMap((word) => [word, element("wbr")]));
}

export function query(fields) {
  return String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value != null)));
}

export function address(view, fields = {}) {
  return `#/${view}${query(fields) && `?${query(fields)}`}`;
}

export function place() {
  const [, view, fields] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { view, fields: Object.fromEntries(new URLSearchParams(fields)) };
}

// Keeps a filter or a page number in the address, without a new entry in the history.
export function remember(changes) {
  const { view, fields } = place();
  history.replaceState(null, "", new URL(address(view, { ...fields, ...changes }), document.URL));
}

export function link(content, view, fields) {
  const made = element("a", "", content);
  made.href = address(view, fields);
  return made;
}

export function mount(parent, template) {
  parent.replaceChildren(byId(template).content.cloneNode(true));
}

// Leaves what has not changed alone, so that focus and selected text survive a refresh.
export function fill(parent, children) {
  children.forEach((child, at) => {
    const old = parent.children[at];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.tagName === "TR" && old.className === child.className) fill(old, [...child.children]);
    else old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

export const topicPath = (topic) => `v1/topics/${encodeURIComponent(topic)}`;

export async function get(path, signal = AbortSignal.timeout(PATIENCE_MS)) {
  // `location` leaves out a user and password in the page's URL, which `fetch` would refuse.
  const reply = await fetch(new URL(path, location.href), { signal, cache: "no-store" });
  const body = await reply.json().catch((error) => {
    if (reply.ok) throw error;
    return { message: `the node answered with HTTP ${reply.status}` };
  });
  if (!reply.ok) throw Object.assign(new Error(body.message), { status: reply.status });
  return body;
}

// Polls with one request at a time, and not at all while the tab is hidden.
export async function repeat(step, signal) {
  while (!signal?.aborted) await pause(document.hidden ? 500 : await step());
}

// Calls `show(answer, error)` with each poll of a path, until the user leaves the view.
export function watch(path, everyMs, signal, show) {
  repeat(async () => {
    const began = performance.now();
    const outcome = await get(path).then((answer) => [answer, null], (error) => [null, error]);
    if (!signal.aborted) show(...outcome);
    return Math.max(everyMs, 4 * (performance.now() - began));
  }, signal);
}
