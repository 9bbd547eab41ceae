// The lens view: each layer's best guess at each token, and what supplies the chosen token.

import { ask } from "./api.js";
import { attribution } from "./attribution.js";
import { bands, cursor, middle } from "./bands.js";
import { AMBERS, DARKEST_BITS, scale, shade } from "./colours.js";
import { arrows, clamp, count, html, isolated, largest, levelled, range, svg } from "./dom.js";
import { label } from "./labels.js";
import { reading, readoutOf } from "./readout.js";
import { sentence } from "./sentence.js";
import { go, read } from "./state.js";
import { wordAt } from "./text.js";
import { explain } from "./trouble.js";

const WIDE = 66;
const RANKS = 5;
const SCROLL_BAR = 16;
const HINT =
  "Point at a cell for its guesses. Click a token for the heads and MLPs that supply it.";

/** The answer's flat arrays as tokens, each with a cell for each layer. */
function tokensOf({ positions, layers, labels, spelt, bits, guesses, chances }) {
  function cellAt(index) {
    const ranks = range(RANKS).map((rank) => index * RANKS + rank);
    const best = ranks.map((at) => ({ text: guesses[at], chance: chances[at] }));
    return { bits: bits[index], guesses: best };
  }
  return positions.map((position, place) => ({
    position,
    label: labels[position],
    spelt: spelt?.[position],
    cells: layers.map((_, row) => cellAt(place * layers.length + row)),
  }));
}

function cellReadings(token, row, layers) {
  const cell = token?.cells[row];
  if (!cell) return null;
  const guess = ({ text, chance }) =>
    html("div", {}, html("div", {}, isolated(text)), html("div", {}, chance.toFixed(3)));
  return [
    reading(`${isolated(token.label)} at layer ${layers[row]}`, `${cell.bits.toFixed(2)} bits`),
    html("div", { class: "guesses" }, cell.guesses.map(guess)),
  ];
}

function chooser(pane) {
  return (position, layer = pane.layer, gradual = false) =>
    go({ ...pane.scoped({ position }), ...pane.scopedInModel({ layer }) }, gradual);
}

function keysOf(pane, { positions, layers, chosen, before, after }) {
  const order = [before, ...positions, after];
  return arrows((right, down) => {
    // From the address, which a held key keeps ahead of the drawing.
    const now = Number(read()[`position${pane.suffix}`] ?? chosen);
    const next = chosen === null ? positions[0] : (order[order.indexOf(now) + right] ?? now);
    const row = clamp(layers.indexOf(pane.layer) + down, 0, layers.length - 1);
    chooser(pane)(next, layers[row], true);
  });
}

/** The grid of guesses, and the readout that belongs to it. */
function grid(pane, answer, tokens, room) {
  const { layers, chosen } = answer;
  const choose = chooser(pane);
  const chosenToken = tokens.find(({ position }) => position === chosen);
  const chosenRow = layers.indexOf(pane.layer);
  const readout = readoutOf(3, HINT);
  const showChosen = () => readout.show(cellReadings(chosenToken, chosenRow, layers));
  const text = (unit, box, weight) =>
    label(unit, WIDE - 6, { ...middle(box), "font-size": 12, "font-weight": weight });

  function heading(column, box) {
    const token = tokens[column];
    return svg(
      "g",
      { class: "token", onclick: () => choose(token.position) },
      svg("rect", { ...box, fill: "none", "pointer-events": "all" }),
      text(token, box, 600),
      token === chosenToken && chosenRow < 0 && cursor(box),
    );
  }
  function cell(column, row, box) {
    const token = tokens[column];
    const { bits, guesses } = token.cells[row];
    const best = guesses[0].text;
    const listeners = {
      onclick: () => choose(token.position, layers[row]),
      onpointermove: () => readout.show(cellReadings(token, row, layers)),
      onpointerleave: showChosen,
    };
    return svg(
      "g",
      { class: "cell", ...listeners },
      svg("rect", { ...box, fill: shade(AMBERS, bits / DARKEST_BITS) }),
      text({ label: best.replace(/^␣(?=.)/, "") }, box, best === token.spelt ? 700 : null),
      token === chosenToken && row === chosenRow && cursor(box),
    );
  }
  showChosen();
  const attributes = {
    class: "lens",
    tabindex: 0,
    role: "application",
    "aria-label": "Lens. Arrow keys choose a token and a layer.",
    "data-key": `lens${pane.suffix}`,
    "data-scroll": JSON.stringify(["lens", pane.suffix, pane.source, pane.row, answer.start]),
    onkeydown: keysOf(pane, answer),
  };
  const table = bands({
    layers,
    count: tokens.length,
    room,
    narrowest: WIDE,
    widest: WIDE,
    heading,
    cell,
  });
  return [readout.element, levelled("guesses", html("div", attributes, table))];
}

/** The attribution may be out of sight, and the page does not scroll unless it is asked to. */
function jumpButton() {
  function onclick({ target }) {
    target.closest("figure").nextSibling.scrollIntoView({ block: "nearest" });
  }
  return html("button", { class: "jump", "data-unsaved": "", onclick }, "Attribution ↓");
}

/** A function that draws the token's attribution, or why there is none. */
async function attributionOf(pane, token, signal) {
  try {
    const fields = { ...pane.source, row: pane.row, position: token.position };
    const answer = await ask("attribution", fields, signal);
    pane.tops.attribution = largest(answer.shares.map(Math.abs));
    return (stage) => attribution(answer, token, stage);
  } catch (trouble) {
    return explain(trouble, pane, { feature: "attribution" }, signal);
  }
}

export async function lens(pane, row, signal) {
  const word = pane.position ? -1 : wordAt(row, pane.word);
  const place = { row: pane.row, position: pane.position, word: word < 0 ? null : word };
  const answer = await ask("lens", { ...pane.source, ...place }, signal);
  const tokens = tokensOf(answer);
  const token = tokens.find(({ position }) => position === answer.chosen);
  const shares = token && (await attributionOf(pane, token, signal));
  const missing =
    answer.missing && (await explain(answer.missing, pane, { feature: "lens" }, signal));

  function turn(position, text) {
    const onclick = () => chooser(pane)(position);
    return html("button", { disabled: position === null ? "" : null, onclick }, text);
  }
  const isPaged = tokens.length < answer.count;
  return (stage) => {
    const guesses = html(
      "figure",
      { class: "lens-figure" },
      html(
        "h2",
        {},
        "Each layer's best guess at each token",
        isPaged && ` · ${count(tokens.length)} of ${count(answer.count)} tokens`,
      ),
      missing?.(),
      shares && jumpButton(),
      isPaged &&
        html(
          "p",
          { class: "turning", "data-unsaved": "" },
          turn(answer.before, "Earlier tokens"),
          turn(answer.after, "Later tokens"),
        ),
      grid(pane, answer, tokens, stage.width - SCROLL_BAR),
      html(
        "figcaption",
        {},
        scale(AMBERS, "the true token's surprisal 0", `${DARKEST_BITS}+ bits`),
        "Layers run down. A column's guesses are made from the tokens before it,",
        " and a right one is bold.",
      ),
    );
    return [
      sentence(pane, row),
      html("div", {}, guesses, shares && levelled("attribution", shares(stage))),
    ];
  };
}
