// The controls around the panes: they write to the address, and show what it holds.

import { byId, offer, range } from "./dom.js";
import { NO_SECOND, go, read, say } from "./state.js";

const named = (name) => document.querySelector(`[name=${name}]`);
let shown = [];

// The choices that a change of each field leaves without a meaning. All others are kept.
const STALE = {
  dataset: /^(row|word|token|position)2?$/,
  model: /^(token|position)2?$/,
  column: /^(word|token|position)2?$/,
  unit: /^token2?$/,
  model2: /^(token|position)2$/,
  column2: /^(word|token|position)2$/,
};
const NAMES = { token: "query", position: "token" };

document.addEventListener("input", ({ target: { name, type, value, checked, dataset } }) => {
  if (!name) return;
  // A second pane with a model or a text of its own is not touched by a change of the first's.
  const state = read(), apart = state[`${name}2`];
  const stale = Object.keys(state).filter((field) => STALE[name]?.test(field) && !(apart && field.endsWith("2")));
  // The model that is shown stays, even if it was only the default.
  const changes = { ...(name === "dataset" && { model: shown[0]?.model }), ...Object.fromEntries(stale.map((field) => [field, null])) };
  go({ ...changes, [name]: type === "checkbox" && !checked ? dataset.off ?? null : value }, type === "search");
  const lost = stale.map((field) => (field.endsWith("2") ? "second " : "") + (NAMES[field.replace("2", "")] ?? field.replace("2", "")));
  if (lost.length) say(`Your choice of ${new Intl.ListFormat("en-GB").format(lost)} does not carry over.`);
});

byId("layer").addEventListener("input", ({ target }) => go({ layer: shown[0].layers[target.value] }, true));

byId("compare").addEventListener("click", () => {
  const [{ about, model, column, row }, second] = shown;
  const column2 = ["literal_1", ...about.texts].find((name) => name !== column && about.texts.includes(name));
  const model2 = about.models.find((name) => name !== model);
  go(second ? NO_SECOND : column2 ? { column2 } : model2 ? { model2 } : { row2: (row + 1) % about.rows });
});

export function showStore({ name, datasets }) {
  byId("store").textContent = name;
  document.title = `${name} · layerbank`;
  offer(named("dataset"), datasets);
}

export function showControls(panes) {
  const [pane, second] = (shown = panes), { about } = pane;
  const headsOf = ({ about }) => range(about.heads).map((at) => at + 1);
  for (const name of ["model", "model2"]) offer(named(name), about.models);
  for (const name of ["column", "column2"]) offer(named(name), about.texts);
  offer(named("site"), about.sites);
  document.querySelector("[name=vectors] [value=first]").disabled = about.causal;
  offer(named("head"), headsOf(pane));
  offer(named("colour"), [["-", "None"], ...about.columns]);
  offer(named("layer2"), [["", "follows"], ...(second?.layers ?? [])]);
  offer(named("head2"), [["", "follows"], ...(second ? headsOf(second) : [])]);
  const { layer2, head2 } = read(), values = { ...pane, layer2, head2, model2: second?.model, column2: second?.column };
  for (const control of document.querySelectorAll("input[name], select[name]")) {
    const value = String(values[control.name] ?? "");
    if (control.type === "radio" || control.type === "checkbox") control.checked = control.value === value;
    else if (control.value !== value) control.value = value;
  }
  for (const control of document.querySelectorAll("[data-for]")) control.hidden = !control.dataset.for.includes(pane.view);
  byId("second").hidden = !second;
  byId("compare").setAttribute("aria-pressed", Boolean(second));
  Object.assign(byId("layer"), { max: pane.layers.length - 1, value: pane.layers.indexOf(pane.layer), ariaValueText: pane.layer });
  byId("layer-number").value = pane.layer;
}
