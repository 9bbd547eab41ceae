// The list of rows.

import { ask } from "./api.js";
import { arrows, byId, byPointer, count, html, isolated } from "./dom.js";
import { go, read, redraw, toRow, unchosen } from "./state.js";
import { chip, excerpt } from "./text.js";

const SIDES = ["before", "after"];
const list = byId("rows");
let shown = {}; // the panes, and the page of rows

/** The list shows the first pane's text, so that is what opens in the second. */
const beside = (row) => go({ row2: row, column2: null, ...unchosen("2") });

function item(row) {
  function onclick(event) {
    if (event.shiftKey || event.target.closest("button")) beside(row.row);
    else go(toRow(row.row));
  }
  const flaw = !row.valid && chip(row.text ? "skipped" : "empty");
  const found = row.found?.map(isolated).join(": ");
  return html(
    "li",
    { id: `row-${row.row}`, role: "option", class: flaw ? "invalid" : null, onclick },
    html("div", { class: "meta" }, html("bdi", {}, row.id), chip(row.label), flaw),
    excerpt(row.text, { target: row.targets }, 130),
    found && html("div", { class: "meta found-in" }, found),
    html("button", { tabindex: -1 }, "Beside"),
  );
}

function placeOf(page) {
  if (!page.count) return "No row matches";
  const last = page.start + page.rows.length;
  return `${count(page.start + 1)}–${count(last)} of ${count(page.count)} rows`;
}

function showPage(page) {
  if (page !== shown.page) list.replaceChildren(...page.rows.map(item));
  shown.page = page;
  byId("count").textContent = placeOf(page);
  for (const side of SIDES) byId(side).disabled = page[side] === null;
  const { pane, second } = shown;
  for (const row of list.children) {
    const isOpen = row.id === `row-${pane.row}`;
    row.setAttribute("aria-selected", isOpen);
    row.classList.toggle("second", row.id === `row-${second?.row}` && !isOpen);
  }
  list.setAttribute("aria-activedescendant", `row-${pane.row}`);
}

export function forgetRows() {
  shown = {};
  for (const id of ["rows", "count", "filter-values"]) byId(id).replaceChildren();
}

function pageOf({ source, search, where }, row, signal) {
  return ask("rows", { ...source, search, where, row }, signal);
}

export async function showRows([pane, second], signal) {
  // The list stays on the page that the reader turned to, until the open row or the matches change.
  const differs = (name) => pane[name] !== shown.pane?.[name];
  const otherMatches = ["dataset", "search", "where"].some(differs);
  const moved = otherMatches || differs("row");
  const turned = otherMatches || (moved && !byId(`row-${pane.row}`));
  const page = await pageOf(pane, turned ? pane.row : shown.page.rows[0]?.row, signal);
  signal.throwIfAborted();
  Object.assign(shown, { pane, second });
  showPage(page);
  const wasClicked = byPointer() && list.matches(":hover");
  if (moved && !wasClicked) byId(`row-${pane.row}`)?.scrollIntoView({ block: "nearest" });
}

// From the address, which a held key keeps ahead of the drawing.
const openRow = () => Number(read().row ?? shown.pane.row);

function step(_, down) {
  const { before, rows, after } = shown.page;
  const order = [before, ...rows.map(({ row }) => row), after];
  const at = order.indexOf(openRow());
  const next = order[at < 0 ? 1 : at + down];
  if (next != null) go(toRow(next), true);
}

async function turn(side) {
  const { pane, page } = shown;
  const turned = await pageOf(pane, page[side]).catch(() => null);
  if (!turned) return redraw(); // which shows the trouble
  if (shown.pane !== pane) return;
  showPage(turned);
  list.scrollTo(0, 0);
}

list.addEventListener("keydown", arrows(step));
list.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.shiftKey) beside(openRow());
});
for (const side of SIDES) byId(side).addEventListener("click", () => turn(side));
