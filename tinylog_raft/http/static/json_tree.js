// JSON as a tree that folds. It shows each token as it is written, since parsing would round large
// numbers, reorder some keys and drop repeated ones.

import { visible } from "./bytes.js";
import { button, count, element } from "./page.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}"]+/g;
const OPEN_DEPTH = 2;
const OPEN_ITEMS_MAX = 30;
const AT_ONCE = 200;

// Returns null unless the text is a JSON object or array.
export function parseTree(text) {
  if (!/^\s*[[{]/.test(text)) return null;
  const open = [{ children: [] }];
  let key = null;
  try {
    JSON.parse(text);
    for (const [token] of text.matchAll(TOKEN)) {
      const parent = open.at(-1);
      if (token === "}" || token === "]") open.pop();
      else if (parent.token === "{" && key === null) key = token;
      else {
        const node = { key, token, children: token === "{" || token === "[" ? [] : null };
        parent.children.push(node);
        if (node.children) open.push(node);
        key = null;
      }
    }
  } catch {
    return null;
  }
  return open[0].children[0];
}

function addChildren(list, children, from, depth) {
  const next = from + AT_ONCE;
  list.append(...children.slice(from, next).map((child) => showTree(child, depth)));
  if (next >= children.length) return;
  const more = button(`Show more of ${count(children.length, "item")}`, () => {
    more.remove();
    addChildren(list, children, next, depth);
  });
  list.append(more);
}

export function showTree({ key, token, children }, depth = 0) {
  const name = key === null ? [] : [element("span", "quiet", visible(key), ": ")];
  if (!children) return element("div", "", ...name, element("span", token[0] === '"' ? "" : "literal", visible(token)));
  const [brackets, noun] = token === "{" ? ["{}", "field"] : ["[]", "item"];
  if (!children.length) return element("div", "", ...name, brackets);
  const list = element("div", "branch");
  const summary = element("summary", "", ...name, `${brackets[0]} `, element("span", "label", count(children.length, noun)), ` ${brackets[1]}`);
  const details = element("details", "", summary, list);
  details.ontoggle = () => list.firstChild || addChildren(list, children, 0, depth + 1);
  details.open = depth === 0 || (depth < OPEN_DEPTH && children.length <= OPEN_ITEMS_MAX);
  return details;
}
