// Colours for colour-blind readers too: scales run from light to dark, and classes differ in shape.

import { clamp, html, range, svg } from "./dom.js";

export const INK = "#1c2733";
export const SOFT = "#5b6775";
export const RULE = "#d5dbe1";
export const BLUE = "#0b62a4";
export const TARGET = "#a8430a";

// Okabe and Ito's palette, without its yellow, which is faint on white.
export const CLASSES = [
  "#0072b2",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#d55e00",
  "#56b4e9",
  "#000000",
];
// Steps of viridis.
export const ORDERED = [
  "#d8e219",
  "#7ad151",
  "#2fb47c",
  "#21918c",
  "#2f6c8e",
  "#414487",
  "#440154",
];

/** 256 colours as [red, green, blue], evenly through the stops. */
function ramp(...stops) {
  return range(256).map((step) => {
    const place = (step / 255) * (stops.length - 1);
    const low = Math.min(Math.floor(place), stops.length - 2);
    const mix = (value, channel) => value + (stops[low + 1][channel] - value) * (place - low);
    return stops[low].map(mix).map(Math.round);
  });
}

const WHITE = [250, 250, 250];
const RED = [232, 122, 80];
export const BLUES = ramp(
  [243, 247, 251],
  [150, 195, 226],
  [58, 139, 196],
  [11, 88, 154],
  [8, 42, 88],
);
export const AMBERS = ramp([255, 250, 240], [253, 216, 150], [240, 150, 50]);
export const BLUE_TO_RED = ramp([84, 160, 216], WHITE, RED);
export const WHITE_TO_RED = ramp(WHITE, RED);
export const DARKEST_BITS = 20;

export const shade = (colours, share) =>
  `rgb(${colours[Math.round(clamp(share || 0, 0, 1) * 255)]})`;

/** A strip of the colours, between the names of its ends. */
export function scale(colours, low, high) {
  const step = (at) =>
    svg("rect", { x: at * 4, width: 4, height: 9, fill: shade(colours, at / 23) });
  const strip = svg(
    "svg",
    { width: 96, height: 9, "shape-rendering": "crispEdges" },
    range(24).map(step),
  );
  return html("span", { class: "scale" }, low, strip, high);
}

/** A canvas whose pixel (x, y) has the colour of step `at(x, y)`, or none where that is -1. */
export function raster(width, height, colours, at, style) {
  const opaque = Uint8Array.from(colours.flatMap((colour) => [...colour, 255]));
  const packed = new Uint32Array(opaque.buffer);
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const step = at(x, y);
      if (step >= 0) pixels[y * width + x] = packed[step];
    }
  }
  const canvas = html("canvas", { width, height, style });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
