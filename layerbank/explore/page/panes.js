// From the address to one or two panes: what each shows, with every default filled in.

import { ask } from "./api.js";
import { clamp, isolated } from "./dom.js";
import { amend, filters, read, say, spellFilters, suffixed, toRow } from "./state.js";

// The choices that each view uses, besides the source and the row.
const CHOICES = {
  attention: ["layer", "head"],
  neighbours: ["layer", "site"],
  map: ["layer", "site", "vectors", "colour"],
  surprisal: [],
  lens: ["layer"],
  features: ["layer", "site"],
};
const NAMES = { column: "text" };
const VECTORS = [...document.querySelector("[name=vectors]").options].map(({ value }) => value);

function nearest(layers, wanted) {
  const distance = (layer) => Math.abs(layer - wanted);
  return layers.reduce((best, layer) => (distance(layer) < distance(best) ? layer : best));
}

/** What the server says of the model, dataset, text and site that the state names. */
async function describe({ view, dataset, model, column, site }, signal) {
  const at = (name) => ask("view", { dataset, model, column, site: name }, signal);
  if (!CHOICES[view].includes("site")) return at(null);
  const about = await at(site);
  return view === "features" && about.site !== site ? at(about.site_of_features) : about;
}

function chooseVectors(wanted, about) {
  const applies = VECTORS.includes(wanted) && !(about.causal && wanted === "first");
  return applies ? wanted : about.pooling;
}

async function paneOf(state, suffix, signal) {
  const about = await describe(state, signal);
  const source = { dataset: about.dataset, model: about.model, column: about.column };
  const stored = about.layers[state.view];
  const layers = stored?.length ? stored : about.layers.vectors;
  const row = Number(state.row);
  const isColumn = (name) => about.columns.includes(name);
  const scoped = (changes) => suffixed(suffix, changes);
  return {
    draw: "lines",
    unit: "tokens",
    ...state,
    ...source,
    about,
    source,
    layers,
    suffix,
    scoped, // names the fields of a choice within the text
    scopedInModel: scoped, // and those of a layer, head or feature, which two panes may share
    tops: {}, // the end of each scale, which its view fills in
    unmatched: false,
    site: about.site,
    vectors: chooseVectors(state.vectors, about),
    scale: state.scale === "raw" ? "raw" : "standardised",
    row: Number.isInteger(row) && row >= 0 && row < about.rows ? row : about.first,
    layer: nearest(layers, Number(state.layer ?? layers[layers.length >> 1])),
    head: clamp(Number(state.head) || 1, 1, about.heads),
    colour: [state.colour, "label", "-"].find((name) => name === "-" || isColumn(name)),
    where: spellFilters(filters().filter(([name]) => isColumn(name))),
  };
}

/** It follows the first in all that the address does not set for it. */
async function secondPane(state, first, signal) {
  const own = {
    dataset: first.dataset,
    model: state.model2 ?? first.model,
    column: state.column2 ?? first.column,
    site: first.site,
    row: state.row2 ?? first.row,
    head: state.head2 ?? first.head,
    word: state.word2,
    token: state.token2,
    position: state.position2,
    feature: state.feature2,
  };
  const second = await paneOf({ ...state, ...own }, "2", signal);
  second.site = first.site; // a model that lacks it says so
  const asDeep = (first.layer * second.about.depth) / first.about.depth;
  second.layer = nearest(second.layers, Number(state.layer2 ?? asDeep));
  if (second.row === first.row && second.column === first.column) second.word ??= first.word;
  if (state.row2 === undefined) second.unmatched = first.unmatched;
  // A row that was put beside another stays, whether it matches or not.
  if (second.row !== first.row) Object.assign(second, { search: undefined, where: "" });
  // Two models' heads have nothing in common, so only panes of one model move together.
  if (second.model === first.model && !(state.layer2 ?? state.head2)) {
    second.scopedInModel = first.scoped;
    second.feature = first.feature;
  }
  return second;
}

/** Put what is shown into the address in place of each choice that does not apply, and say so. */
function admit(state, pane) {
  for (const name of ["dataset", "model", "column", "row", ...CHOICES[pane.view]]) {
    const field = name + pane.suffix;
    const shown = String(pane[name]);
    if (state[field] === undefined || state[field] === shown) continue;
    const lacking = `${NAMES[name] ?? name} ${isolated(state[field])}`;
    const place = pane.suffix ? "the second pane" : "the page";
    const instead = shown === "-" ? "none" : isolated(shown);
    say(`There is no ${lacking} here, so ${place} shows ${instead}.`, { [field]: shown });
  }
}

function admitFilters({ about, where }) {
  for (const [name] of filters()) {
    if (about.columns.includes(name)) continue;
    say(`There is no column ${isolated(name)} here, so its filter is off.`, { where });
  }
}

function currentState() {
  const state = read();
  return Object.hasOwn(CHOICES, state.view) ? state : { ...state, view: "attention" };
}

/** The first pane. Its row always matches the search and the filters, unless it is `unmatched`. */
async function firstPane(signal) {
  const state = currentState();
  const pane = await paneOf(state, "", signal);
  const { source, search, where, row } = pane;
  const narrowed = search || where;
  const match = narrowed ? await ask("match", { ...source, search, where, row }, signal) : { row };
  signal.throwIfAborted();
  admit(state, pane);
  admitFilters(pane);
  // A later extraction can change the default dataset and model, so the address always names them.
  amend({ dataset: pane.dataset, model: pane.model, anywhere: null });
  if (match.row === row) return pane;
  if (state.anywhere) {
    const cleared = { search: null, where: null };
    say("This row does not match, so the search and the filters are off.", cleared);
  } else if (match.row === null) {
    return { ...pane, unmatched: true };
  } else {
    amend(toRow(match.row));
  }
  return firstPane(signal);
}

export async function currentPanes(signal) {
  const first = await firstPane(signal);
  const state = currentState();
  const compares = state.row2 ?? state.model2 ?? state.column2;
  if (!compares || state.view === "map") return [first];
  const second = await secondPane(state, first, signal);
  signal.throwIfAborted();
  admit(state, second);
  return [first, second];
}
