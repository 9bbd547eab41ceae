// The filters above the list of rows.

import { ask } from "./api.js";
import { byId, count, html, isolated, offer } from "./dom.js";
import { filters, filtersWithout, setFilters } from "./state.js";

const column = byId("filter-column");
const value = byId("filter-value");
const suggestions = byId("filter-values");
let shown; // the first pane

function removable([name, cell]) {
  function onclick() {
    setFilters(filtersWithout(name, cell));
    column.focus();
  }
  const text = `${isolated(name)}: ${isolated(cell || "empty")} ×`;
  return html("button", { title: "Remove this filter", onclick }, text);
}

export function showFilters(pane) {
  offer(column, [["", "Filter…"], ...pane.about.columns]);
  value.disabled = !column.value;
  if (pane.where !== shown?.where) byId("filters").replaceChildren(...filters().map(removable));
  shown = pane;
}

function noteOn(listed, total, typed) {
  if (total > listed) return `${count(listed)} of ${count(total)} values. Type for more.`;
  return typed ? "Press Enter to filter." : "";
}

async function suggest() {
  value.disabled = !column.value;
  const of = column.value;
  const typed = value.value;
  // Without suggestions, a value can still be typed.
  const found = of && (await ask("values", { ...shown.source, of, typed }).catch(() => null));
  if (of !== column.value || typed !== value.value) return;
  const { values = [], total = 0 } = found || {};
  suggestions.replaceChildren(...values.map((cell) => html("option", { value: cell })));
  byId("filter-note").textContent = noteOn(values.length, total, typed);
}

function addFilter() {
  const filter = [column.value, value.value];
  setFilters([...filtersWithout(...filter), filter]);
  value.value = "";
  suggest();
}

/** Chromium gives a picked suggestion no type of input, and Firefox calls it a replacement. */
function isPicked({ inputType }) {
  const isTyped = inputType && inputType !== "insertReplacementText";
  return !isTyped && [...suggestions.options].some((option) => option.value === value.value);
}

column.addEventListener("change", suggest);
value.addEventListener("focus", suggest);
value.addEventListener("input", (event) => {
  if (value.value && isPicked(event)) addFilter();
  else suggest();
});
value.addEventListener("keydown", ({ key, isComposing }) => {
  if (key === "Enter" && !isComposing && value.value) addFilter();
});
