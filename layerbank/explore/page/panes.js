// From the address to one or two panes: what each shows, with every default filled in.

import { ask } from "./api.js";
import { clamp } from "./dom.js";

const nearest = (layers, wanted) => layers.reduce((best, layer) => (Math.abs(layer - wanted) < Math.abs(best - wanted) ? layer : best));

async function pane(state, suffix, signal) {
  const about = await ask("view", { dataset: state.dataset, model: state.model, column: state.column }, signal);
  const source = { dataset: about.dataset, model: about.model, column: about.column };
  const attending = about.layers.filter(Boolean);
  const layers = state.view !== "attention" ? about.layers : attending.length ? attending : [1];
  const own = (changes) => Object.fromEntries(Object.entries(changes).map(([name, value]) => [name + suffix, value]));
  const colour = state.colour ?? (about.columns.includes("label") ? "label" : "-");
  return {
    draw: "lines", unit: "tokens", vectors: about.pooling, ...state, ...source, about, source, layers, suffix, own, ownHead: own,
    row: Number(state.row ?? about.first),
    layer: nearest(layers, Number(state.layer ?? about.layers[about.layers.length >> 1])),
    head: clamp(Number(state.head) || 1, 1, about.heads),
    colour: colour === "-" ? "" : colour,
  };
}

export async function panesOf(state, signal) {
  const first = await pane(state, "", signal);
  if (state.view === "map" || !(state.row2 ?? state.model2 ?? state.column2)) return [first];
  // The second pane follows the first in all that the address does not set for it.
  const second = await pane({
    ...state, model: state.model2 ?? first.model, column: state.column2 ?? first.column, row: state.row2 ?? first.row,
    word: state.word2, token: state.token2, layer: first.layer, head: first.head,
  }, "2", signal);
  if (second.row === first.row && second.column === first.column) second.word ??= first.word;
  if (second.model === first.model) return [first, { ...second, ownHead: first.own }];
  // Two models' heads have nothing in common, so each has its own, at the same relative depth to begin with.
  second.layer = nearest(second.layers, Number(state.layer2 ?? (first.layer * second.about.depth) / first.about.depth));
  second.head = clamp(Number(state.head2) || first.head, 1, second.about.heads);
  return [first, second];
}
