// The grid of all layers and heads.

import { BLUES, SOFT, TARGET, raster } from "./colours.js";
import { arrows, clamp, html, pointer, range, svg } from "./dom.js";
import { go, read } from "./state.js";

const LEFT = 24, TOP = 20;

export function heads(pane, { layers, size, cells }, room) {
  const across = pane.about.heads, step = Math.max(Math.floor((room - LEFT) / across), 6), side = step - (step > 20 ? 3 : 1);
  const width = across * step, height = layers.length * step;
  // Twice the pixels, so that no row or column of a thumbnail falls between two of them.
  const cellAt = range(2 * step).map((at) => (at < 2 * side && size ? Math.floor((at / (2 * side)) * size) : -1));
  const canvas = raster(2 * width, 2 * height, BLUES, (x, y) => {
    const key = cellAt[x % (2 * step)], query = cellAt[y % (2 * step)];
    const head = Math.floor(y / (2 * step)) * across + Math.floor(x / (2 * step));
    return key < 0 || query < 0 ? -1 : cells[(head * size + query) * size + key];
  }, { left: `${LEFT}px`, top: `${TOP}px`, width: `${width}px`, height: `${height}px`, imageRendering: "auto" });

  const choose = (head, layer, gradual) =>
    go(pane.ownHead({ layer: layers[clamp(layer, 0, layers.length - 1)], head: clamp(head, 0, across - 1) }), gradual);
  const every = Math.ceil(16 / step), row = layers.indexOf(pane.layer);
  const tick = (number, at, current, place) => at % every === 0 &&
    svg("text", { ...place, "font-size": 11, fill: current ? TARGET : SOFT, "font-weight": current ? 700 : null }, number);
  const overlay = svg("svg", {
    width: LEFT + width, height: TOP + height, tabindex: 0, role: "application", "data-key": `heads${pane.suffix}`,
    "aria-label": `Layer ${pane.layer}, head ${pane.head}. Arrow keys choose another.`,
    onclick(event) {
      const [x, y] = pointer(event);
      choose(Math.floor((x - LEFT) / step), Math.floor((y - TOP) / step));
    },
    onkeydown: arrows((right, down) => {
      // From the address, which a held key keeps ahead of the drawing.
      const [layer, head] = Object.entries(pane.ownHead({ layer: pane.layer, head: pane.head }))
        .map(([name, drawn]) => Number(read()[name] ?? drawn));
      choose(head + right, (layers.includes(layer) ? layers.indexOf(layer) : row) + down, true);
    }),
  },
    range(across).map((head) => tick(head, head, head === pane.head, { x: LEFT + head * step + side / 2, y: 12, "text-anchor": "middle" })),
    layers.map((layer, at) => tick(layer, at, at === row, { x: LEFT - 7, y: TOP + at * step + side / 2 + 4, "text-anchor": "end" })),
    svg("rect", {
      x: LEFT + pane.head * step - 1, y: TOP + row * step - 1, width: side + 2, height: side + 2,
      rx: 2, fill: "none", stroke: TARGET, "stroke-width": 2,
    }));
  return html("figure", { class: "heads", style: { width: `${room}px` } },
    html("h2", {}, "All heads"), html("div", { class: "stack" }, canvas, overlay),
    html("figcaption", {}, "Layers run down and heads across. Each is shaded against its own largest weight."));
}
