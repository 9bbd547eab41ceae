// The controls around the panes: they write to the address, and show what it holds.

import { dimensionOf, toDimension } from "./dimension.js";
import { byId, offer, range } from "./dom.js";
import { NO_SECOND, go, read, say } from "./state.js";

const named = (name) => document.querySelector(`[name=${name}]`);
let shown = []; // the panes

// The choices that a change of each field leaves without a meaning. All others are kept.
const STALE = {
  dataset: /^(row|word|token|position)2?$/,
  model: /^(token|position|feature)2?$/,
  column: /^(word|token|position)2?$/,
  unit: /^token2?$/,
  model2: /^(token|position|feature)2$/,
  column2: /^(word|token|position)2$/,
};
const NAMES = { token: "query", position: "token" };

function spoken(field) {
  const name = field.replace("2", "");
  return (field.endsWith("2") ? "second " : "") + (NAMES[name] ?? name);
}

/** Set a field, and name the choices that cannot outlast the change. */
export function change(name, value, { besides = {}, gradual = false }) {
  const state = read();
  // A second pane with a model or a text of its own is not touched by a change of the first's.
  const isSpared = (field) => state[`${name}2`] && field.endsWith("2");
  const stale = Object.keys(state).filter((field) => STALE[name]?.test(field) && !isSpared(field));
  const cleared = Object.fromEntries(stale.map((field) => [field, null]));
  go({ ...cleared, ...besides, [name]: value }, gradual);
  if (stale.length === 0) return;
  const lost = new Intl.ListFormat("en-GB").format(stale.map(spoken));
  say(`Your choice of ${lost} does not carry over.`);
}

document.addEventListener("input", ({ target }) => {
  if (!target.name) return;
  const isOff = target.type === "checkbox" && !target.checked;
  const value = isOff ? (target.dataset.off ?? null) : target.value;
  change(target.name, value, { gradual: target.type === "search" });
});

byId("layer").addEventListener("input", ({ target }) => {
  go({ layer: shown[0].layers[target.value] }, true);
});

byId("dimension").addEventListener("input", ({ target }) => {
  if (target.validity.valid) go(toDimension(shown[0], target.value), true);
});

/** What Compare shows first: another text of the row, or else another model, or the next row. */
function firstComparison({ about, model, column, row }) {
  const texts = about.texts.filter((name) => name !== column);
  if (texts.length) return { column2: texts.includes("literal_1") ? "literal_1" : texts[0] };
  const models = about.models.filter((name) => name !== model);
  if (models.length) return { model2: models[0] };
  return { row2: (row + 1) % about.rows };
}

byId("compare").addEventListener("click", () => {
  const [first, second] = shown;
  go(second ? NO_SECOND : firstComparison(first));
});

export function showStore({ name, datasets }) {
  byId("store").textContent = name;
  document.title = `${name} · layerbank`;
  offer(named("dataset"), datasets);
}

function offerChoices(first, second) {
  const { about } = first;
  const headsOf = (pane) => range(pane.about.heads).map((at) => at + 1);
  for (const name of ["model", "model2"]) offer(named(name), about.models);
  for (const name of ["column", "column2"]) offer(named(name), about.texts);
  offer(named("site"), about.sites);
  offer(named("head"), headsOf(first));
  offer(named("colour"), [["-", "None"], ...about.columns]);
  document.querySelector("[name=vectors] [value=first]").disabled = about.causal;
  if (!second) return;
  offer(named("layer2"), [["", "follows"], ...second.layers]);
  offer(named("head2"), [["", "follows"], ...headsOf(second)]);
}

function showValue(control, value) {
  const text = String(value ?? "");
  if (["radio", "checkbox"].includes(control.type)) control.checked = control.value === text;
  else if (control.value !== text) control.value = text;
}

export function showControls(panes) {
  shown = panes;
  const [first, second] = panes;
  offerChoices(first, second);
  const { layer2, head2 } = read();
  const values = { ...first, layer2, head2, model2: second?.model, column2: second?.column };
  for (const control of document.querySelectorAll("input[name], select[name]")) {
    showValue(control, values[control.name]);
  }
  for (const control of document.querySelectorAll("[data-for]")) {
    control.hidden = !control.dataset.for.includes(first.view);
  }
  showValue(byId("dimension"), dimensionOf(first));
  byId("second").hidden = !second;
  byId("compare").setAttribute("aria-pressed", Boolean(second));
  Object.assign(byId("layer"), {
    max: first.layers.length - 1,
    value: first.layers.indexOf(first.layer),
    ariaValueText: first.layer,
  });
  byId("layer-number").value = first.layer;
}
