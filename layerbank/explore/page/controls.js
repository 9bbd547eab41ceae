// The controls around the panes: they write to the address, and show what it holds.

import { byId, offer, range } from "./dom.js";
import { save } from "./save.js";
import { NO_SECOND, go, toRow } from "./state.js";

const named = (name) => document.querySelector(`[name=${name}]`);
let shown = [];

// What a change of each field makes stale.
const CLEARS = {
  dataset: { ...toRow(null), ...NO_SECOND, model: null, column: null, search: null, where: null, colour: null, vectors: null },
  model: { token: null, token2: null },
  column: { word: null, token: null, word2: null, token2: null },
  unit: { token: null, token2: null },
  special: { token: null, token2: null },
  head: { head2: null },
  model2: { layer2: null, head2: null, token2: null },
  column2: { word2: null, token2: null },
};

document.addEventListener("input", ({ target }) => {
  if (!target.name) return;
  const value = target.type === "checkbox" && !target.checked ? null : target.value;
  go({ ...CLEARS[target.name], [target.name]: value }, target.type === "search");
});

byId("layer").addEventListener("input", ({ target }) => go({ layer: shown[0].layers[target.value], layer2: null }, true));

byId("compare").addEventListener("click", () => {
  const [{ about, model, column, row }, second] = shown;
  const column2 = ["literal_1", ...about.texts].find((name) => name !== column && about.texts.includes(name));
  const model2 = about.models.find((name) => name !== model);
  go(second ? NO_SECOND : column2 ? { column2 } : model2 ? { model2 } : { row2: (row + 1) % about.rows });
});

for (const ending of ["svg", "png"]) {
  byId(`save-${ending}`).addEventListener("click", () => {
    const [{ view, row, layer, head }] = shown;
    const parts = [view, view !== "map" && `row${row}`, view !== "surprisal" && `layer${layer}`, view === "attention" && `head${head}`];
    save(byId("panes"), parts.filter(Boolean).join("-"), ending);
  });
}

export function showStore({ name, datasets }) {
  byId("store").textContent = name;
  document.title = `${name} · layerbank`;
  offer(named("dataset"), datasets);
}

export function showControls(panes) {
  const [pane, second] = (shown = panes), { about } = pane;
  for (const name of ["model", "model2"]) offer(named(name), about.models);
  for (const name of ["column", "column2"]) offer(named(name), about.texts);
  offer(named("head"), range(about.heads).map((at) => at + 1));
  offer(named("colour"), [["-", "None"], ...about.columns]);
  const values = { ...pane, colour: pane.colour || "-", model2: second?.model, column2: second?.column };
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
