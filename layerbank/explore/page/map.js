// The map view: a point for each row, in the plane of a layer's first two principal components.

import { ask } from "./api.js";
import { INK, RULE } from "./colours.js";
import { arrows, calm, count, html, isolated, pointer, range, svg } from "./dom.js";
import { classesOf, legend } from "./legend.js";
import { axis, fit, nearest, towards } from "./plane.js";
import { readoutOf } from "./readout.js";
import { sentence } from "./sentence.js";
import { go, toRow } from "./state.js";
import { whichVectors } from "./text.js";

const MOST_MOVING = 3000;
const GLIDE_MS = 350;
const COATS = 12;
const REACH = 14; // of the pointer

let last = {}; // where the page last drew the points, to move them from there

function radiusFor(pointCount) {
  if (pointCount > 5000) return 1.5;
  return pointCount > 1000 ? 2.5 : 3.5;
}

/** The classes take turns, or in a dense map the last would cover the others. */
function coatsOf(classes) {
  function part(kind, coat) {
    const size = kind.points.length / COATS;
    const stop = coat === COATS - 1 ? undefined : size * (coat + 1);
    return { ...kind, points: kind.points.slice(size * coat, stop) };
  }
  const coats = range(COATS).flatMap((coat) => classes.map((kind) => part(kind, coat)));
  return coats.filter((coat) => coat.points.length).sort((a, b) => a.depth - b.depth);
}

function outlines({ shape, points }, radius, places) {
  const outline = shape(radius).replace(/\d+\.\d{3,}/g, (number) => Number(number).toFixed(2));
  const pixel = (at) => places[at].toFixed(1);
  return points.map((point) => `M${pixel(2 * point)} ${pixel(2 * point + 1)}${outline}`).join("");
}

/** Move the points from where they were, if they are those of the same rows. */
function glide(drawing, draw, places, source) {
  const moves = last.source === source && places.length <= 2 * MOST_MOVING && !calm();
  const from = moves ? last.places : places;
  const started = performance.now();
  function frame() {
    const done = moves ? Math.min((performance.now() - started) / GLIDE_MS, 1) : 1;
    const left = (1 - done) ** 3;
    last = { source, places: places.map((to, at) => to + (from[at] - to) * left) };
    draw(last.places);
    if (done < 1) requestAnimationFrame(() => drawing.isConnected && frame());
  }
  frame();
}

/** The drawing, and the readout that belongs to it. */
function scatter(pane, column, { rows, points, axes, explained }, classes, matching, stage) {
  const size = { width: stage.width, height: Math.max(stage.height - 130, 340) };
  const { places, origin } = fit(points, size);
  const radius = radiusFor(rows.length);
  const coats = coatsOf(classes);
  const paths = coats.map(({ fill }) =>
    svg("path", { class: "points", fill, "fill-opacity": 0.8 }),
  );
  const ring = (attributes) => svg("circle", { r: 0, fill: "none", stroke: INK, ...attributes });
  const chosen = ring({ class: "chosen cursor", "stroke-width": 2 });
  const hovered = ring({ "data-unsaved": "" });
  const readout = readoutOf(1, "Point at a row to read it, and click to open it.");
  const candidates = range(rows.length).filter((point) => matching[rows[point]]);
  let current = rows.indexOf(pane.row);
  let pointed = -1;

  function put(circle, point, where) {
    circle.setAttribute("r", point < 0 ? 0 : radius + 5);
    circle.setAttribute("cx", where[2 * point] ?? 0);
    circle.setAttribute("cy", where[2 * point + 1] ?? 0);
  }
  function draw(where) {
    coats.forEach((coat, at) => paths[at].setAttribute("d", outlines(coat, radius, where)));
    put(chosen, current, where);
  }
  async function hover(point) {
    if (point === pointed) return;
    pointed = point;
    put(hovered, point, places);
    if (point < 0) return readout.show();
    const row = await ask("row", { ...pane.source, row: rows[point] }).catch(() => null);
    if (!row || point !== pointed) return;
    const phrases = [row.cells[column], row.text].filter(Boolean);
    readout.show([html("div", { class: "cut" }, phrases.map(isolated).join(" · "))]);
  }
  function open(point, gradual) {
    if (point < 0) return;
    current = point;
    go(toRow(rows[point]), gradual);
  }
  function step(right, down) {
    const from = current < 0 ? origin : places.subarray(2 * current);
    open(nearest(places, candidates, from, towards(right, down), Infinity), true);
  }
  const under = (event) => nearest(places, candidates, pointer(event), Math.hypot, REACH);
  const attributes = {
    ...size,
    tabindex: 0,
    role: "application",
    "aria-label": "Map. Arrow keys open the next row in that direction.",
    "data-key": "map",
    onpointermove: (event) => hover(under(event)),
    onpointerleave: () => hover(-1),
    onclick: (event) => open(under(event)),
    onkeydown: arrows(step),
  };
  const frame = svg("rect", { ...size, rx: 6, fill: "none", stroke: RULE });
  const lines = axes.map((direction, at) => axis(direction, at, explained[at], origin, size));
  const drawing = svg("svg", attributes, frame, lines, paths, chosen, hovered);
  if (stage.still) draw(places);
  else glide(drawing, draw, places, JSON.stringify([pane.source, rows.length]));
  return [readout.element, drawing];
}

function caption(pane, { rows, sample, explained }, { unnamed }) {
  return html(
    "figcaption",
    {},
    sample && `A fixed random sample of ${count(sample.size)} of the ${count(sample.of)} rows. `,
    `PCA of ${count(rows.length)} rows, rotated to line up from layer to layer.`,
    " Each axis shows its share of the variance.",
    unnamed > 0 &&
      ` ${count(unnamed)} rarer values are grey: search or filter for one to colour it.`,
    explained[0] === 0 && " All rows have the same vector here.",
    !rows.includes(pane.row) && " The chosen row has no point.",
  );
}

export async function map(pane, row, signal) {
  const { source, layer, vectors, site, scale, search, where } = pane;
  const column = pane.colour === "-" ? "" : pane.colour;
  const [plane, colours] = await Promise.all([
    ask("map", { ...source, layer, vectors, site, scale }, signal),
    ask("legend", { ...source, colour: column, search, where }, signal),
  ]);
  const classes = classesOf(colours, plane.rows);
  const name = document.querySelector(`[name=vectors] [value="${CSS.escape(vectors)}"]`).text;
  return (stage) => {
    const figure = html(
      "figure",
      { class: "map" },
      html("h2", { class: "cut" }, `${name} at layer ${layer}`, whichVectors(pane)),
      scatter(pane, column, plane, classes, colours.matching, stage),
      caption(pane, plane, colours),
    );
    return [figure, legend(column, classes), sentence(pane, row)];
  };
}
