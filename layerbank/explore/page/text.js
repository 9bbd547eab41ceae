// A row's text with its targets marked. The server's offsets count code points.

import { html, range } from "./dom.js";

const holds = ([start, stop], at) => start <= at && at < stop;

/** The characters from `from` to `to` as nodes. `marks` gives the spans of each class. */
export function marked(characters, marks, from, to) {
  const edges = Object.values(marks).flat(2);
  const inner = edges.filter((at) => from < at && at < to);
  const cuts = [...new Set([from, ...inner, to])].sort((a, b) => a - b);
  return cuts.slice(0, -1).map((start, at) => {
    const isMarked = (name) => marks[name].some((span) => holds(span, start));
    const names = Object.keys(marks).filter(isMarked);
    const text = characters.slice(start, cuts[at + 1]).join("");
    return names.length ? html("span", { class: names.join(" ") }, text) : text;
  });
}

/** A row for a list: at most `length` characters, around the first marked span. */
export function excerpt(text, marks, length) {
  const characters = [...text];
  const [centre] = Object.values(marks).flat()[0] ?? [0];
  // A cut moves inwards to a space, if there is one near.
  function cut(at, way) {
    const steps = range(12).find((step) => characters[at + way * step] === " ");
    return at + way * (steps ?? 0);
  }
  const start = Math.max(Math.min(centre - (length >> 1), characters.length - length), 0);
  const stop = start + length;
  const from = start > 0 ? cut(start, 1) : 0;
  const to = stop < characters.length ? cut(stop, -1) : characters.length;
  return html(
    "div",
    { dir: "auto" },
    from > 0 && "…",
    marked(characters, marks, from, to),
    to < characters.length && "…",
  );
}

/** The address names a word by its start, since another model may split the text elsewhere. */
export const wordAt = (row, offset) =>
  row.words.findIndex((span) => holds(span, Number(offset ?? -1)));
export const wordOf = (row, word) => [...row.text].slice(...row.words[word]).join("");
export const chip = (label) => label && html("bdi", { class: "chip" }, label);

export function whichVectors({ site, scale }) {
  return [site !== "hidden" && `, site ${site}`, scale !== "raw" && ", standardised"];
}
