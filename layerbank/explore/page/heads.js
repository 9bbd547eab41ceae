// The grid of all layers and heads, as thumbnails.

import { LEFT, band, cursor, tick } from "./bands.js";
import { BLUES, TARGET, raster } from "./colours.js";
import { arrows, clamp, hint, html, levelled, pointer, range, svg } from "./dom.js";
import { go, read } from "./state.js";

export const CURRENT = { fill: TARGET, "font-weight": 700 }; // the look of the chosen number

const drawn = {}; // each pane's last picture, which a change of head leaves as it is

/** The layer and the head of a place in a flat [layer, head]. */
export function headAt({ layers, about }, index) {
  return { layer: layers[Math.floor(index / about.heads)], head: (index % about.heads) + 1 };
}

function peakName(pane, index) {
  const { layer, head } = headAt(pane, index);
  return `peak ${layer} ${head}`;
}

/** So that a head has one scale in both panes. */
export function notePeaks(pane, { peaks }) {
  peaks.forEach((peak, index) => (pane.tops[peakName(pane, index)] = peak));
}

/** Choose a head by its number, and a layer by its row in the grid. */
export function chooseHead(pane, head, row, gradual = false) {
  const layer = pane.layers[clamp(row, 0, pane.layers.length - 1)];
  go(pane.scopedInModel({ layer, head: clamp(head, 1, pane.about.heads) }), gradual);
}

/** The attributes that let the arrow keys move through a grid of heads. */
export function headKeys(pane) {
  function move(right, down) {
    // From the address, which a held key keeps ahead of the drawing.
    const fields = Object.entries(pane.scopedInModel({ layer: pane.layer, head: pane.head }));
    const [layer, head] = fields.map(([name, shown]) => Number(read()[name] ?? shown));
    const row = pane.layers.indexOf(pane.layers.includes(layer) ? layer : pane.layer);
    chooseHead(pane, head + right, row + down, true);
  }
  return {
    tabindex: 0,
    role: "application",
    "aria-label": `Layer ${pane.layer}, head ${pane.head}. Arrow keys choose another.`,
    "data-key": `heads${pane.suffix}`,
    onkeydown: arrows(move),
  };
}

/** `fades` has each head's peak as a share of its scale. */
function thumbnails(pane, { size, cells }, fades, step, side) {
  const across = pane.about.heads;
  const area = size * size;
  // For each pixel along one side, its offset in `cells`, or -1 in a gap. There are twice the
  // screen's pixels, so that no row or column of a thumbnail falls between two of them.
  function along(heads, headStride, cellStride) {
    return Int32Array.from(range(2 * step * heads), (pixel) => {
      const head = Math.floor(pixel / (2 * step));
      const cell = Math.floor(((pixel % (2 * step)) / (2 * side)) * size);
      return cell < size ? head * headStride + cell * cellStride : -1;
    });
  }
  const columns = along(across, area, 1);
  const rows = along(pane.layers.length, across * area, size);
  function colourAt(x, y) {
    if (columns[x] < 0 || rows[y] < 0) return -1;
    const offset = rows[y] + columns[x];
    return Math.round(cells[offset] * fades[Math.floor(offset / area)]);
  }
  return raster(columns.length, rows.length, BLUES, colourAt, {
    left: `${LEFT}px`,
    width: `${columns.length / 2}px`,
    height: `${rows.length / 2}px`,
    imageRendering: "auto",
  });
}

function pictureOf(pane, grid, stage, step, side) {
  const fades = grid.peaks.map((peak, index) => peak / stage.top(peakName(pane, index)));
  const draw = () => thumbnails(pane, grid, fades, step, side);
  if (stage.still) return draw();
  const look = `${step} ${fades}`;
  const last = drawn[pane.suffix];
  if (last?.grid !== grid || last.look !== look)
    drawn[pane.suffix] = { grid, look, canvas: draw() };
  return drawn[pane.suffix].canvas;
}

export function allHeads(pane, grid, room, stage) {
  const { layers, about } = pane;
  const step = Math.max(Math.floor((room - LEFT) / about.heads), 6);
  const side = step - (step > 20 ? 3 : 1);
  const every = Math.ceil(16 / step); // as many numbers as have room
  const number = (value, at, isCurrent, box) =>
    at % every === 0 && tick(value, box, isCurrent ? CURRENT : {});
  const heading = (at, box) => number(at + 1, at, at + 1 === pane.head, box);
  function layerNumber(layer, at) {
    const box = { x: 0, y: at * step, width: LEFT - 2, height: side };
    return number(layer, at, layer === pane.layer, box);
  }
  function onclick(event) {
    const [x, y] = pointer(event);
    chooseHead(pane, Math.floor((x - LEFT) / step) + 1, Math.floor(y / step));
  }
  const chosen = {
    x: LEFT + (pane.head - 1) * step - 1,
    y: layers.indexOf(pane.layer) * step - 1,
    width: side + 2,
    height: side + 2,
  };
  const size = { width: LEFT + about.heads * step, height: layers.length * step };
  const overlay = svg(
    "svg",
    { ...size, ...headKeys(pane), onclick },
    layers.map(layerNumber),
    cursor(chosen, TARGET),
  );
  const stack = html("div", { class: "stack" }, pictureOf(pane, grid, stage, step, side), overlay);
  return html(
    "figure",
    { class: "heads", style: { width: `${room}px` } },
    html("h2", {}, "All heads"),
    levelled("grid", band(range(about.heads), step, heading, stack)),
    html(
      "figcaption",
      {},
      "Layers run down and heads across. Each is shaded against its own largest weight",
      stage.compares ? " in either pane." : ".",
    ),
    hint("Click a word of the text to rank the heads by their attention to it."),
  );
}
