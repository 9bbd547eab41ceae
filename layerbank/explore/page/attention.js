// The attention view: every head of a row, and one of them enlarged.

import { ask } from "./api.js";
import { LEFT } from "./bands.js";
import { html, largest, levelled, percent, range, sum } from "./dom.js";
import { allHeads, notePeaks } from "./heads.js";
import { paired } from "./labels.js";
import { lines } from "./lines.js";
import { matrix } from "./matrix.js";
import { NARROWEST, ranking } from "./ranking.js";
import { reading, readoutOf } from "./readout.js";
import { sentence } from "./sentence.js";
import { wordAt, wordOf } from "./text.js";

const GAP = 32;
const LEAST_HEAD_WIDTH = 270;
const DRAWINGS = {
  lines: {
    draw: lines,
    hint: "Point at a query, on the left, for its weights. Click to keep them.",
  },
  matrix: { draw: matrix, hint: "Point at a cell for its weight." },
};

/** The head as it is drawn. What is said of a query covers all its keys, the hidden ones too. */
function drawable({ units, weights, unstored }, hide) {
  const n = units.length;
  const shown = range(n).filter((at) => !(hide && units[at].special));
  const keysOf = (query) => weights.subarray(shown[query] * n, (shown[query] + 1) * n);
  const kept = new Float32Array(shown.length ** 2);
  shown.forEach((_, query) => {
    const keys = keysOf(query);
    kept.set(
      shown.map((key) => keys[key]),
      query * shown.length,
    );
  });

  function strongest(query) {
    const keys = keysOf(query);
    const best = keys.indexOf(largest(keys));
    const key = shown.indexOf(best);
    const name = unstored ? "Strongest stored" : "Strongest";
    const pair = paired(units[shown[query]], units[best]);
    const weight = keys[best].toFixed(3) + (key < 0 ? " (hidden)" : "");
    return { key, line: reading(`${name}: ${pair}`, weight) };
  }
  function elsewhere(query) {
    const toHidden = sum(keysOf(query).filter((_, key) => units[key].special));
    return [
      hide && reading("To hidden tokens", toHidden.toFixed(3)),
      unstored && reading(`To ${unstored.name}`, unstored.shares[shown[query]].toFixed(3)),
    ].filter(Boolean);
  }
  return {
    units: shown.map((index) => ({ ...units[index], index })),
    weights: kept,
    strongest,
    elsewhere,
  };
}

function notesOn(pane, { unstored, shares_tokens }) {
  return [
    pane.unit === "words" && " A word's tokens are summed as keys and averaged as queries.",
    shares_tokens && " A key that spans several words is divided equally among them.",
    pane.special === "hide" &&
      " Special tokens are hidden, and the other weights are not rescaled.",
    unstored &&
      ` The tokens of ${unstored.name} are not stored. Their share is what the others leave,`,
    unstored && " so it includes a learnt sink, if the model has one.",
  ];
}

function oneHead(pane, answer, head, width) {
  const { unstored } = answer;
  const { draw, hint } = pane.draw === "matrix" ? DRAWINGS.matrix : DRAWINGS.lines;
  const readout = readoutOf(unstored && pane.special === "hide" ? 3 : 2, hint);
  const { drawing, note } = draw(pane, head, width, readout);
  const share = unstored && `${percent(unstored.mean)} goes to ${unstored.name}`;
  return html(
    "figure",
    { class: "head", style: { width: `${width}px` } },
    html("h2", {}, `Layer ${pane.layer}, head ${pane.head}`),
    share && html("p", { class: "context-share" }, share),
    readout.element,
    levelled("drawing", drawing),
    html("figcaption", {}, note, notesOn(pane, answer)),
  );
}

/** How a pane's width is divided. The grid stands beside the head if both then have enough. */
function widths(room, heads) {
  const fullSize = Math.min(LEFT + 46 * heads, 620);
  const withValues = LEFT + NARROWEST * heads;
  const grid = Math.max(Math.min(room * 0.48, fullSize), withValues);
  const rest = room - grid - GAP - 1;
  if (room >= 660 && rest >= LEAST_HEAD_WIDTH)
    return { beside: true, grid, head: Math.min(rest, 1400) };
  return { beside: false, grid: Math.min(room, Math.max(fullSize, withValues)), head: room };
}

function askGrid(pane, word, signal) {
  const { source, row, unit, special } = pane;
  if (pane.grid === "hide") return null;
  if (word >= 0) return ask("ranking", { ...source, row, word }, signal);
  return ask("grid", { ...source, row, unit, special }, signal);
}

export async function attention(pane, row, signal) {
  const word = wordAt(row, pane.word);
  const place = { row: pane.row, unit: pane.unit, layer: pane.layer, head: pane.head };
  const asked = [askGrid(pane, word, signal), ask("head", { ...pane.source, ...place }, signal)];
  const [grid, answer] = await Promise.all(asked);
  const head = drawable(answer, pane.special === "hide");
  pane.tops.weight = largest(head.weights);
  pane.tops.heads = pane.about.heads;
  if (grid?.peaks) notePeaks(pane, grid);
  if (grid?.received) Object.assign(pane.tops, { received: largest(grid.received), rankings: 1 });

  return (stage) => {
    const top = stage.top("weight");
    const frame = (...figures) => [
      sentence(pane, row),
      html("div", { class: "attention" }, figures),
    ];
    if (!grid) return frame(oneHead(pane, answer, { ...head, top }, Math.min(stage.width, 1400)));
    const room = widths(stage.width, stage.top("heads"));
    const one = levelled("head", oneHead(pane, answer, { ...head, top }, room.head));
    const figure =
      word < 0
        ? allHeads(pane, grid, room.grid, stage)
        : ranking(pane, grid, room.grid, stage, wordOf(row, word));
    const all = levelled("heads", figure);
    // A ranking goes first, since the reader has just asked for it. The other pane does likewise.
    return room.beside || stage.top("rankings") ? frame(all, one) : frame(one, all);
  };
}
