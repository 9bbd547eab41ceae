// The names of tokens and words along a drawing.

import { INK, SOFT, TARGET } from "./colours.js";
import { isolated, largest, svg } from "./dom.js";

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
const widthOf = (text) => ruler.measureText(text).width;

export function widest(units, most) {
  const needed = Math.max(largest(units.map((unit) => widthOf(unit.label))), 20);
  return Math.ceil(Math.min(needed, most));
}

function fitted(text, room) {
  if (widthOf(text) <= room) return text;
  const characters = [...text].slice(0, 60);
  const cut = () => `${characters.join("")}…`;
  while (characters.length > 1 && widthOf(cut()) > room) characters.pop();
  return cut();
}

function lookOf({ target, special }) {
  if (target) return { fill: TARGET, "font-weight": 600, "text-decoration": "underline" };
  return { fill: special ? SOFT : INK };
}

export function label(unit, room, attributes) {
  return svg(
    "text",
    { ...lookOf(unit), "dominant-baseline": "central", ...attributes },
    isolated(fitted(unit.label, room)),
    unit.tokens && svg("title", {}, unit.tokens.join(" ")),
  );
}

export const paired = (query, key) => `${isolated(query.label)} → ${isolated(key.label)}`;
