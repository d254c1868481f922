// Consumer groups, the furthest behind first, and the offsets of a chosen one.

import { byId, element, figure, fill, get, link } from "./page.js";

const SHOWN = 50;
const worst = (items) => items.sort((a, b) => b.lag - a.lag).slice(0, SHOWN);
let chosen = null;

function choose(group) {
  chosen = chosen === group ? null : group;
  showGroups();
}

function row({ group, state, members, lag }) {
  return element(
    "tr", "",
    element("td", "", link(group, () => choose(group))),
    element("td", "", state),
    element("td", "number", members),
    element("td", "number", figure(lag)),
  );
}

async function offsetsOf(group) {
  const { offsets } = await get(`v1/groups/${encodeURIComponent(group)}`);
  const lines = worst(offsets).map(({ topic, partition, offset, lag }) =>
    element("li", "", `${topic}-${partition} at ${figure(offset)}, lag ${figure(lag)}`),
  );
  return [element("li", "quiet", group), ...lines];
}

export async function showGroups() {
  const note = byId("groups-note");
  try {
    const { groups } = await get("v1/groups");
    fill(byId("groups"), worst(groups).map(row));
    note.textContent = groups.length > SHOWN ? `${SHOWN} of ${figure(groups.length)}` : groups.length ? "" : "none";
    fill(byId("offsets"), groups.some(({ group }) => group === chosen) ? await offsetsOf(chosen) : []);
  } catch (error) {
    note.textContent = `out of date: ${error.message}`;
  }
}
