// A table with a row for each layer. Its columns wrap into bands before a cell gets too narrow for
// its value, and each band's headings stay in sight while it scrolls.

import { INK, SOFT } from "./colours.js";
import { html, range, svg } from "./dom.js";

export const LEFT = 24; // the room for the layers' numbers
const TOP = 22;
const HIGH = 20;

export const middle = ({ x, y, width, height }) => ({
  x: x + width / 2,
  y: y + height / 2,
  "text-anchor": "middle",
  "dominant-baseline": "central",
});

/** The number of a layer or a head, in the middle of a box. */
export const tick = (text, box, look = {}) =>
  svg("text", { ...middle(box), fill: SOFT, "font-size": 11, ...look }, text);

/** The outline of the chosen box. It lies inside, or the next cells would cover it. */
export function cursor({ x, y, width, height }, stroke = INK) {
  const inside = { x: x + 1, y: y + 1, width: width - 2, height: height - 2 };
  return svg("rect", {
    ...inside,
    class: "cursor",
    rx: 2,
    fill: "none",
    stroke,
    "stroke-width": 2,
  });
}

/** `cells` under the headings of some columns, which are `step` apart. */
export function band(columns, step, heading, cells) {
  const boxAt = (place) => ({ x: LEFT + place * step, y: 0, width: step - 1, height: TOP });
  const headings = columns.map((column, place) => heading(column, boxAt(place)));
  const size = { width: LEFT + columns.length * step, height: TOP };
  return html(
    "div",
    { class: "band" },
    svg("svg", { class: "headings", ...size }, headings),
    cells,
  );
}

/** `heading(column, box)` and `cell(column, row, box)` draw. Columns and rows count from 0. */
export function bands({ layers, count, room, narrowest, widest, heading, cell }) {
  const fitting = Math.max(Math.floor((room - LEFT) / narrowest), 1);
  const bandCount = Math.ceil(count / fitting);
  const across = Math.ceil(count / bandCount);
  const step = Math.min(Math.floor((room - LEFT) / across), widest);

  function rowOf(columns, layer, row) {
    const box = (x, width) => ({ x, y: row * HIGH, width, height: HIGH - 1 });
    const cells = columns.map((column, place) =>
      cell(column, row, box(LEFT + place * step, step - 1)),
    );
    return [tick(layer, box(0, LEFT - 2)), cells];
  }
  return range(bandCount).map((number) => {
    const columns = range(count).slice(number * across, (number + 1) * across);
    const size = { width: LEFT + columns.length * step, height: layers.length * HIGH };
    const rows = layers.map((layer, row) => rowOf(columns, layer, row));
    return band(columns, step, heading, svg("svg", { class: "cells", ...size }, rows));
  });
}
