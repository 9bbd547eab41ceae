// The list of rows, with its search and filters.

import { ask } from "./api.js";
import { arrows, byId, count, html, isolated, offer } from "./dom.js";
import { go, read, toRow } from "./state.js";
import { chip, excerpt } from "./text.js";

const list = byId("rows"), column = byId("filter-column"), value = byId("filter-value");
let shown = {}; // the first pane, the page of rows, and the query that gave it

const filters = () => [...new URLSearchParams(read().where)];
const setFilters = (pairs) => go({ where: String(new URLSearchParams(pairs)) });
const beside = (row) => go({ row2: row, column2: read().row2 ? read().column2 : null, word2: null, token2: null });

function item(row) {
  return html("li", {
    id: `row-${row.row}`, role: "option", class: row.valid ? null : "invalid",
    onclick: (event) => (event.shiftKey || event.target.closest("button") ? beside(row.row) : go(toRow(row.row))),
  },
    html("div", { class: "meta" }, html("bdi", {}, row.id), chip(row.label), !row.valid && chip(row.text ? "skipped" : "empty")),
    excerpt(row.text, { target: row.targets }, 130),
    html("button", { tabindex: -1 }, "Beside"));
}

export async function showRows([pane, second], signal) {
  offer(column, [["", "Filter by…"], ...pane.about.columns]);
  value.disabled = !column.value;
  const fields = { ...pane.source, search: pane.search, where: pane.where }, query = JSON.stringify(fields);
  if (query !== shown.query || !byId(`row-${pane.row}`)) {
    const page = await ask("rows", { ...fields, row: pane.row }, signal);
    signal.throwIfAborted();
    shown = { page, query };
    list.replaceChildren(...page.rows.map(item));
    byId("count").textContent = page.count
      ? `${count(page.start + 1)}–${count(page.start + page.rows.length)} of ${count(page.count)} rows`
      : "No row matches";
    for (const side of ["before", "after"]) byId(side).disabled = page[side] === null;
    byId("filters").replaceChildren(...filters().map(([name, cell], at) =>
      html("button", { title: "Remove this filter", onclick: () => (setFilters(filters().toSpliced(at, 1)), column.focus()) },
        `${isolated(name)}: ${isolated(cell || "empty")} ×`)));
  }
  for (const row of list.children) {
    row.setAttribute("aria-selected", row.id === `row-${pane.row}`);
    row.classList.toggle("second", row.id === `row-${second?.row}` && second.row !== pane.row);
  }
  list.setAttribute("aria-activedescendant", `row-${pane.row}`);
  if (shown.pane?.row !== pane.row) byId(`row-${pane.row}`)?.scrollIntoView({ block: "nearest" });
  shown.pane = pane;
}

list.addEventListener("keydown", (event) => {
  const { page, pane } = shown, row = Number(read().row ?? pane.row);
  if (event.key === "Enter" && event.shiftKey) beside(row);
  arrows((_, down) => {
    const rows = [page.before, ...page.rows.map((own) => own.row), page.after], at = rows.indexOf(row);
    const next = rows[at < 0 ? 1 : at + down];
    if (next != null) go(toRow(next), true);
  })(event);
});

for (const side of ["before", "after"]) byId(side).addEventListener("click", () => go(toRow(shown.page[side])));

column.addEventListener("change", async () => {
  value.disabled = !column.value;
  // Without suggestions, a value can still be typed.
  const values = column.value ? await ask("values", { ...shown.pane.source, of: column.value }).catch(() => []) : [];
  byId("filter-values").replaceChildren(...values.map((cell) => html("option", { value: cell })));
});

function addFilter() {
  const others = filters().filter(([name, cell]) => name !== column.value || cell !== value.value);
  setFilters([...others, [column.value, value.value]]);
  value.value = "";
}
value.addEventListener("change", () => value.value && addFilter());
