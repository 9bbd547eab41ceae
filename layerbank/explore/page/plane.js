// The map's geometry. Points are flat arrays [x, y, x, y, ...].

import { RULE, SOFT } from "./colours.js";
import { clamp, percent, svg } from "./dom.js";

const MARGIN = 26;

/** Of one axis, with the origin inside. */
function extent(points, axis) {
  let low = 0;
  let high = 0;
  for (let at = axis; at < points.length; at += 2) {
    low = Math.min(low, points[at]);
    high = Math.max(high, points[at]);
  }
  return { length: high - low || 1e-9, centre: (low + high) / 2 };
}

/** The `places` of the points and of the `origin`, in pixels, at one scale for both axes. */
export function fit(points, { width, height }) {
  const across = extent(points, 0);
  const up = extent(points, 1);
  const unit = Math.min((width - 2 * MARGIN) / across.length, (height - 2 * MARGIN) / up.length);
  const x = width / 2 - unit * across.centre;
  const y = height / 2 + unit * up.centre;
  const places = points.map((value, at) => (at % 2 ? y - unit * value : x + unit * value));
  return { places, origin: [x, y] };
}

/** A principal component's line through the origin, from edge to edge, and its name. */
export function axis([across, up], component, explained, [x, y], { width, height }) {
  function end(sign) {
    const sideways = (sign * across > 0 ? width - x : x) / Math.abs(across);
    const upwards = (sign * up > 0 ? y : height - y) / Math.abs(up);
    const reach = sign * Math.min(sideways, upwards);
    return [x + across * reach, y - up * reach];
  }
  const [x1, y1] = end(-1);
  const [x2, y2] = end(1);
  const place = { x: clamp(x2 + 6, 6, width - 76), y: clamp(y2 - 6, 15, height - 7) };
  const name = `PC${component + 1} ${percent(explained)}`;
  return [
    svg("line", { x1, y1, x2, y2, stroke: RULE }),
    svg("text", { ...place, class: "axis", fill: SOFT, "font-size": 11 }, name),
  ];
}

/** Of the `candidates`, the point of least `cost(right, down)` from (x, y), or -1 over `limit`. */
export function nearest(places, candidates, [x, y], cost, limit) {
  let best = -1;
  let least = limit;
  for (const point of candidates) {
    const distance = cost(places[2 * point] - x, places[2 * point + 1] - y);
    if (distance >= least) continue;
    best = point;
    least = distance;
  }
  return best;
}

/** A cost for `nearest` that prefers points straight ahead, and rules out those behind. */
export const towards = (right, down) => (x, y) => {
  const isAhead = x * right + y * down > 0;
  return isAhead ? Math.hypot(x, y) + Math.abs(x * down + y * right) : Infinity;
};
