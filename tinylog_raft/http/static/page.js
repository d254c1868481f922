// Helpers that every panel uses. Strings reach the page only as text nodes.

const PATIENCE_MS = 5000;
const numbers = new Intl.NumberFormat("en");

export const byId = (id) => document.getElementById(id);
export const figure = (value) => (value == null ? "?" : numbers.format(Math.round(value)));
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function link(text, onclick) {
  return Object.assign(element("button", "link", text), { onclick });
}

// Leaves what has not changed alone, so that focus and selected text survive a refresh.
export function fill(parent, children) {
  children.forEach((child, at) => {
    const old = parent.children[at];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

export async function get(path, signal = AbortSignal.timeout(PATIENCE_MS)) {
  // `location` leaves out a user and password in the page's URL, which `fetch` would refuse.
  const reply = await fetch(new URL(path, location.href), { signal, cache: "no-store" });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.message), { status: reply.status });
  return body;
}

// Polls with one request at a time, and not at all while the tab is hidden.
export async function repeat(step) {
  for (;;) await pause(document.hidden ? 500 : await step());
}
