// A row's text with its targets marked. The server's offsets count code points, so text is split into those.

import { html, range } from "./dom.js";

const inside = (at) => ([start, stop]) => start <= at && at < stop;

/** The characters from `from` to `to` as nodes. `marks` gives the spans of each class. */
export function marked(characters, marks, from, to) {
  const edges = Object.values(marks).flat(2).filter((at) => from < at && at < to);
  const cuts = [...new Set([from, ...edges, to])].sort((a, b) => a - b);
  return cuts.slice(0, -1).map((start, at) => {
    const names = Object.keys(marks).filter((name) => marks[name].some(inside(start)));
    const text = characters.slice(start, cuts[at + 1]).join("");
    return names.length ? html("span", { class: names.join(" ") }, text) : text;
  });
}

/** A row for a list: at most `length` characters, around the first marked span. */
export function excerpt(text, marks, length) {
  const characters = [...text], [centre] = Object.values(marks).flat()[0] ?? [0];
  // Cuts move inwards to a space, if there is one near.
  const cut = (at, way) => at + way * (range(12).find((step) => characters[at + way * step] === " ") ?? 0);
  const start = Math.max(Math.min(centre - (length >> 1), characters.length - length), 0), stop = start + length;
  const from = start && cut(start, 1), to = stop < characters.length ? cut(stop, -1) : characters.length;
  return html("div", { dir: "auto" }, from > 0 && "…", marked(characters, marks, from, to), to < characters.length && "…");
}

/** The address names a word by where it starts, since another model may split the text in other places. */
export const wordAt = (row, offset) => row.words.findIndex(inside(Number(offset ?? -1)));
export const wordOf = (row, word) => [...row.text].slice(...row.words[word]).join("");
export const chip = (label) => label && html("bdi", { class: "chip" }, label);
export const whichVectors = ({ site, scale }) => `${site === "hidden" ? "" : `, site ${site}`}${scale === "raw" ? "" : ", standardised"}`;
