// One head as a matrix, with a row for each query.

import { BLUES, TARGET, raster, scale, shade } from "./colours.js";
import { arrows, clamp, html, pointer, range, svg } from "./dom.js";
import { label, paired, widest } from "./labels.js";
import { reading } from "./readout.js";

const MOST_RECTANGLES = 40; // a side; past it the cells are an image

export function matrix(pane, { units, weights, top, elsewhere }, room, readout) {
  const n = units.length;
  const names = widest(units, Math.min(room * 0.25, 130));
  const margin = names + 8;
  const step = Math.min((room - margin - 4) / n, 36);
  const side = step * n || 0;
  const every = Math.ceil(10 / step); // as many labels as have room
  const place = (at) => margin + at * step;
  const share = (key, query) => weights[query * n + key] / top;

  function rectangle(key, query) {
    const box = { x: place(key), y: place(query), width: step, height: step };
    return svg("rect", { ...box, fill: shade(BLUES, share(key, query)) });
  }
  function rectangles() {
    const rows = range(n).map((query) => range(n).map((key) => rectangle(key, query)));
    return svg("g", { "shape-rendering": "crispEdges" }, rows);
  }
  function image() {
    const style = {
      left: `${margin}px`,
      top: `${margin}px`,
      width: `${side}px`,
      height: `${side}px`,
    };
    return raster(n, n, BLUES, (key, query) => Math.round(share(key, query) * 255), style);
  }
  function labels(unit, at) {
    if (at % every) return null;
    const font = { "font-size": clamp(step - 1, 10, 13) };
    const along = place(at + 0.5);
    return [
      label(unit, names, { ...font, x: names + 2, y: along, "text-anchor": "end" }),
      label(unit, names, { ...font, transform: `translate(${along} ${names + 2}) rotate(-90)` }),
    ];
  }

  const reach = Math.max(step, 9); // the cursor can be seen, however small the cells
  const cursor = svg("rect", {
    width: reach,
    height: reach,
    fill: "none",
    "stroke-width": 2,
    "data-unsaved": "",
  });
  let key = -1;
  let query = -1;
  function show(across, down) {
    key = clamp(across, 0, n - 1);
    query = clamp(down, 0, n - 1);
    cursor.setAttribute("x", place(key + 0.5) - reach / 2);
    cursor.setAttribute("y", place(query + 0.5) - reach / 2);
    cursor.setAttribute("stroke", TARGET);
    const weight = weights[query * n + key].toFixed(3);
    readout.show([reading(paired(units[query], units[key]), weight), ...elsewhere(query)]);
  }
  const attributes = {
    class: "matrix",
    width: margin + side,
    height: margin + side,
    tabindex: 0,
    role: "application",
    "aria-label": "Attention as a matrix. Arrow keys read its cells.",
    "data-key": `head${pane.suffix}`,
    onpointermove: (event) => show(...pointer(event).map((at) => Math.floor((at - margin) / step))),
    onkeydown: arrows((right, down) => {
      show(key + right, query + down);
      cursor.scrollIntoView({ block: "nearest" });
    }),
  };
  const isImage = n > MOST_RECTANGLES;
  const overlay = svg("svg", attributes, !isImage && rectangles(), cursor, units.map(labels));
  return {
    drawing: html("div", { class: "stack" }, isImage && image(), overlay),
    note: [
      scale(BLUES, "0", top.toFixed(3)),
      "Queries run down and keys across.",
      every > 1 && ` One label in ${every} is shown.`,
    ],
  };
}
