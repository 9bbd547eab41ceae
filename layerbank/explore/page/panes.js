// From the address to one or two panes: what each shows, with every default filled in.

import { ask } from "./api.js";
import { clamp, isolated } from "./dom.js";
import { filters, say } from "./state.js";

const nearest = (layers, wanted) => layers.reduce((best, layer) => (Math.abs(layer - wanted) < Math.abs(best - wanted) ? layer : best));

// The choices that each view uses, besides the source and the row.
const CHOICES = { attention: ["layer", "head"], neighbours: ["layer", "site"], map: ["layer", "site", "vectors", "colour"], surprisal: [], lens: ["layer"] };
const NAMES = { column: "text" }, VECTORS = [...document.querySelector("[name=vectors]").options].map((option) => option.value);

async function pane(state, suffix, signal) {
  const site = CHOICES[state.view].includes("site") ? state.site : null;
  const about = await ask("view", { dataset: state.dataset, model: state.model, column: state.column, site }, signal);
  const source = { dataset: about.dataset, model: about.model, column: about.column };
  const stored = about.layers[state.view], layers = stored?.length ? stored : about.layers.vectors;
  const scoped = (changes) => Object.fromEntries(Object.entries(changes).map(([name, value]) => [name + suffix, value]));
  const row = Number(state.row);
  return {
    draw: "lines", unit: "tokens", ...state, ...source, site: about.site,
    about, source, layers, suffix, scoped, scopedHead: scoped,
    vectors: VECTORS.includes(state.vectors) && !(about.causal && state.vectors === "first") ? state.vectors : about.pooling,
    scale: state.scale === "raw" ? "raw" : "standardised",
    row: Number.isInteger(row) && row >= 0 && row < about.rows ? row : about.first,
    layer: nearest(layers, Number(state.layer ?? layers[layers.length >> 1])),
    head: clamp(Number(state.head) || 1, 1, about.heads),
    colour: [state.colour, "label", "-"].find((name) => name === "-" || about.columns.includes(name)),
    where: String(new URLSearchParams(filters().filter(([name]) => about.columns.includes(name)))),
  };
}

async function secondPane(state, first, signal) {
  // It follows the first in all that the address does not set for it.
  const second = await pane({
    ...state, dataset: first.dataset, model: state.model2 ?? first.model, column: state.column2 ?? first.column, site: first.site,
    row: state.row2 ?? first.row, head: state.head2 ?? first.head, word: state.word2, token: state.token2, position: state.position2,
  }, "2", signal);
  second.site = first.site; // a model that lacks it says so
  second.layer = nearest(second.layers, Number(state.layer2 ?? (first.layer * second.about.depth) / first.about.depth));
  if (second.row === first.row && second.column === first.column) second.word ??= first.word;
  // Two models' heads have nothing in common, so only panes of one model move together.
  if (second.model === first.model && !(state.layer2 ?? state.head2)) second.scopedHead = first.scoped;
  return second;
}

/** Put what is shown into the address in place of each choice that does not apply, and say so. */
function admit(state, panes) {
  for (const pane of panes) for (const name of ["dataset", "model", "column", "row", ...CHOICES[pane.view]]) {
    const field = name + pane.suffix, [wanted, shown] = [state[field], String(pane[name])];
    if (wanted === undefined || wanted === shown) continue;
    const instead = shown === "-" ? "none" : isolated(shown);
    say(`There is no ${NAMES[name] ?? name} ${isolated(wanted)} here, so ${pane.suffix ? "the second pane" : "the page"} shows ${instead}.`, { [field]: shown });
  }
  const [{ about, where }] = panes;
  for (const [name] of filters()) if (!about.columns.includes(name)) say(`There is no column ${isolated(name)} here, so its filter is off.`, { where });
}

export async function panesOf(state, signal) {
  const panes = [await pane(state, "", signal)];
  if (state.view !== "map" && (state.row2 ?? state.model2 ?? state.column2)) panes.push(await secondPane(state, panes[0], signal));
  signal.throwIfAborted();
  admit(state, panes);
  return panes;
}
