// One head as lines from each query, on the left, to its keys.

import { BLUE, SOFT } from "./colours.js";
import { arrows, count, range, svg } from "./dom.js";
import { label, widest } from "./labels.js";
import { go } from "./state.js";

const MOST_LINES = 1000;
const FAINTEST = 0.02;
const PEN = { fill: "none", stroke: BLUE };

function spacing(unitCount) {
  if (unitCount <= 16) return 28;
  return unitCount <= 40 ? 22 : 18;
}

export function lines(pane, { units, weights, top, strongest, elsewhere }, room, readout) {
  const n = units.length;
  const step = spacing(n);
  const width = Math.min(room, 560);
  const names = widest(units, width * 0.26);
  const left = names + 12;
  const right = width - names - 56;
  const y = (at) => (at + 0.5) * step;
  const isVisible = (cell) => weights[cell] > FAINTEST * top;

  function line(cell) {
    const from = y(Math.floor(cell / n));
    const to = y(cell % n);
    const middle = (left + right) / 2;
    const share = weights[cell] / top;
    return svg("path", {
      d: `M${left} ${from}C${middle} ${from} ${middle} ${to} ${right} ${to}`,
      "stroke-opacity": share.toFixed(3),
      "stroke-width": (1 + 2.2 * share).toFixed(2),
    });
  }
  const cells = [];
  for (let cell = 0; cell < n * n; cell++) if (isVisible(cell)) cells.push(cell);
  const isCut = cells.length > MOST_LINES;
  if (isCut) cells.sort((a, b) => weights[b] - weights[a]);
  const all = svg("g", PEN, cells.slice(0, MOST_LINES).map(line));
  const lit = svg("g");

  /** A query's own lines, and its weight beside each key. */
  function light(query, best) {
    const own = range(n).map((key) => query * n + key);
    function weight(cell, key) {
      const look = key === best ? { fill: BLUE, "font-weight": 700 } : { fill: SOFT };
      const place = { x: width, y: y(key), "dominant-baseline": "central" };
      return svg("text", { ...place, ...look }, weights[cell].toFixed(3));
    }
    const box = { x: -2, y: query * step + 1, width: left - 2, height: step - 2, rx: 4 };
    return [
      svg("rect", { class: "cursor", ...box, fill: BLUE, "fill-opacity": 0.12 }),
      svg("g", PEN, own.filter(isVisible).map(line)),
      svg("g", { class: "weights", "font-size": 12, "text-anchor": "end" }, own.map(weight)),
    ];
  }

  const kept = units.findIndex((unit) => String(unit.index) === pane.token);
  const pinned = kept < 0 ? null : kept;
  const pin = (query, gradual) => go(pane.scoped({ token: units[query]?.index }), gradual);
  let current;
  function show(query) {
    if (query === current) return;
    current = query;
    all.setAttribute("opacity", query === null ? 1 : 0.05);
    if (query === null) {
      lit.replaceChildren();
      readout.show();
      return;
    }
    const best = strongest(query);
    lit.replaceChildren(...light(query, best.key));
    readout.show([best.line, ...elsewhere(query)]);
  }
  function move(_, down) {
    const from = current ?? (down > 0 ? -1 : 0);
    show((from + down + n) % n);
    pin(current, true);
  }
  function queryLabel(unit, at) {
    const listeners = {
      onpointermove: () => show(at),
      onpointerleave: () => show(pinned),
      onclick: () => pin(at === pinned ? null : at),
    };
    const box = { y: at * step, width: left, height: step };
    return svg(
      "g",
      { class: "query", ...listeners },
      svg("rect", { ...box, fill: "none", "pointer-events": "all" }),
      label(unit, names, { x: left - 10, y: y(at), "text-anchor": "end" }),
    );
  }
  const keyLabel = (unit, at) => label(unit, names, { x: right + 10, y: y(at) });
  const attributes = {
    class: "lines",
    width,
    height: n * step,
    tabindex: 0,
    role: "application",
    "aria-label": "Attention as lines. Up and down choose a query, and Escape shows all.",
    "data-key": `head${pane.suffix}`,
    onkeydown(event) {
      if (event.key === "Escape") pin(null);
      arrows(move)(event);
    },
  };
  show(pinned);
  const omitted = isCut
    ? `Only the ${count(MOST_LINES)} strongest are drawn.`
    : `Weights under ${FAINTEST * 100}% of that are not drawn.`;
  return {
    drawing: svg("svg", attributes, all, lit, units.map(queryLabel), units.map(keyLabel)),
    note: [
      "Queries on the left attend to keys on the right.",
      ` A solid line is a weight of ${top.toFixed(3)}. ${omitted}`,
    ],
  };
}
