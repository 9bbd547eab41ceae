// The map's classes: the colour and shape of each, and the legend that lists them.

import { CLASSES, ORDERED } from "./colours.js";
import { count, html, svg } from "./dom.js";
import { filters, filtersWithout, setFilters } from "./state.js";

const OTHER = "#98a2ad";
const UNMATCHED = "#e4e7eb";

// Each is a path around (0, 0), drawn relative to a point.
const SHAPES = [
  (r) => `m${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`,
  (r) => `m0 ${-1.3 * r}l${1.2 * r} ${2.1 * r}h${-2.4 * r}z`,
  (r) => `m${-0.9 * r} ${-0.9 * r}h${1.8 * r}v${1.8 * r}h${-1.8 * r}z`,
  (r) => `m0 ${-1.3 * r}l${1.3 * r} ${1.3 * r}l${-1.3 * r} ${1.3 * r}l${-1.3 * r} ${-1.3 * r}z`,
  (r) => `m0 ${1.3 * r}l${1.2 * r} ${-2.1 * r}h${-2.4 * r}z`,
  (r) => `m${1.3 * r} 0l${-2.1 * r} ${1.2 * r}v${-2.4 * r}z`,
  (r) => `m${-1.3 * r} 0l${2.1 * r} ${1.2 * r}v${-2.4 * r}z`,
];
const [CIRCLE] = SHAPES;

/** No two styles share a colour and a shape. */
function lookOf(style, isRange) {
  if (isRange) return { fill: ORDERED[style], shape: CIRCLE };
  const round = Math.floor(style / CLASSES.length);
  return { fill: CLASSES[style % CLASSES.length], shape: SHAPES[(style + round) % SHAPES.length] };
}

/**
 * The classes, in the legend's order. Each has its `points`, and the number that are `withheld`
 * by a filter on this column. Those of lower `depth` are drawn under the rest.
 */
export function classesOf({ classes, ranges, codes, matching }, rows) {
  const named = classes.map(({ name, style }) => ({
    name,
    isValue: !ranges,
    ...lookOf(style, ranges),
  }));
  const rest = named.length
    ? { name: "other or empty", fill: OTHER }
    : { name: "rows", fill: CLASSES[0] };
  const plain = [
    { ...rest, depth: -1 },
    { name: "filtered out", fill: UNMATCHED, depth: -2 },
  ];
  const all = [...named, ...plain].map((kind) => ({
    shape: CIRCLE,
    depth: 0,
    points: [],
    withheld: 0,
    ...kind,
  }));
  rows.forEach((row, point) => {
    const own = all[codes[row]];
    if (matching[row]) return own.points.push(point);
    all.at(-1).points.push(point);
    if (own?.isValue) own.withheld += 1;
  });
  return all.filter((kind) => kind.points.length || kind.withheld);
}

/** A click on a value filters by it, or takes that filter off. */
function entry(column, { name, isValue, fill, shape, points, withheld }) {
  const mark = svg("path", { d: `M6 6${shape(4.5)}`, fill: withheld ? UNMATCHED : fill });
  const parts = [
    svg("svg", { width: 12, height: 12 }, mark),
    html("bdi", { title: name }, name),
    html("span", { class: "meta" }, count(points.length + withheld)),
  ];
  if (!isValue) return html("span", {}, parts);
  const others = filtersWithout(column, name);
  const pressed = others.length < filters().length;
  const attributes = {
    "aria-pressed": pressed,
    "data-key": `legend-${name}`,
    "data-unsaved": withheld ? "" : null, // it is listed only so that it can be added
    onclick: () => setFilters(pressed ? others : [...others, [column, name]]),
  };
  return html("button", attributes, parts);
}

export function legend(column, classes) {
  const entries = classes.map((kind) => entry(column, kind));
  return html(
    "div",
    { class: "key" },
    column && html("h2", {}, html("bdi", {}, column)),
    html("div", { class: "legend", "data-scroll": `legend ${column}` }, entries),
  );
}
