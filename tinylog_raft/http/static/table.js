// Tables. On a narrow screen each row becomes a card, whose cells take their columns' names.

import { button, element, figure, fill, place, remember } from "./page.js";

// A column is its name, its class, and a function from an item to the content of its cell.
export function heading(columns) {
  return element("thead", "", element("tr", "", ...columns.map(([label, kind]) => element("th", kind, label))));
}

export function row(columns, item) {
  const cells = columns.map(([label, kind, content]) => {
    const cell = element("td", kind, ...[content(item)].flat());
    cell.dataset.label = label;
    return cell;
  });
  return element("tr", "", ...cells);
}

// Fills a section with a table that has pages and a filter. Returns the function that sets its items.
export function pagedTable(section, { title, columns, textOf, perPage = 50, empty = "None.", extras = [] }) {
  const [filterField, pageField] = [`${section.id}_filter`, `${section.id}_page`];
  const { fields } = place();
  let items = null;
  let page = Math.max(parseInt(fields[pageField]) - 1 || 0, 0);
  const filter = Object.assign(element("input"), {
    type: "search", placeholder: "Filter", ariaLabel: `Filter ${title}`, value: fields[filterField] ?? "",
  });
  const previous = Object.assign(button("‹", () => turnTo(page - 1)), { ariaLabel: "Previous page" });
  const next = Object.assign(button("›", () => turnTo(page + 1)), { ariaLabel: "Next page" });
  const [shown, body, note] = [element("span", "shown quiet"), element("tbody"), element("p", "quiet no-rows", "Loading…")];
  const table = element("table", "", heading(columns), body);
  const pager = element("span", "pager", shown, previous, next);
  section.prepend(element("div", "controls", element("h2", "", title), filter, ...extras, pager), table, note);
  table.hidden = pager.hidden = filter.hidden = true;

  function draw() {
    if (!items) return;
    const wanted = filter.value.trim().toLowerCase();
    const matching = wanted ? items.filter((item) => textOf(item).toLowerCase().includes(wanted)) : items;
    const at = Math.max(0, Math.min(page, Math.ceil(matching.length / perPage) - 1));
    const some = matching.slice(at * perPage, (at + 1) * perPage);
    const last = at * perPage + some.length;
    fill(body, some.map((item) => row(columns, item)));
    shown.textContent = `${figure(at * perPage + 1)}–${figure(last)} of ${figure(matching.length)}`;
    note.textContent = last ? "" : items.length ? "Nothing matches the filter." : empty;
    table.hidden = pager.hidden = !last;
    filter.hidden = !items.length;
    previous.hidden = next.hidden = matching.length <= perPage;
    previous.disabled = at === 0;
    next.disabled = last === matching.length;
    if (last) page = at;
  }

  function turnTo(number) {
    page = number;
    remember({ [filterField]: filter.value || null, [pageField]: page ? page + 1 : null });
    draw();
  }

  filter.oninput = () => turnTo(0);
  return (given) => {
    items = given;
    draw();
  };
}
