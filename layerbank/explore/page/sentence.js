// The chosen row at the top of a pane. Its words are buttons, shaded by surprisal where that is stored.

import { AMBERS, scale, shade } from "./colours.js";
import { arrows, html } from "./dom.js";
import { go } from "./state.js";
import { chip, marked } from "./text.js";

export const DARKEST_BITS = 20;
const opened = new Set();

/** The word in the address, or else the row's last target, or its first word. */
export function chosenWord(pane, row) {
  const [start, stop] = row.targets.at(-1) ?? [];
  return Number(pane.word ?? Math.max(row.words.findIndex(([from, to]) => from < stop && to > start), 0));
}

function words(pane, row) {
  const characters = [...row.text], marks = { target: row.targets }, nodes = [], buttons = [];
  const chosen = row.words[chosenWord(pane, row)] ?? row.words[0];
  let done = 0;
  for (const [word, [start, stop]] of [...row.words.entries()].sort((a, b) => a[1][0] - b[1][0])) {
    if (start < done) continue; // words that share a span are one button
    const bits = row.surprisal?.[word], current = start <= chosen[0] && chosen[0] < stop;
    const choose = () => go({ view: "neighbours", ...pane.own({ word }) });
    const button = html("span", {
      class: "word", role: "button", tabindex: current ? 0 : -1, "data-key": `word${pane.suffix}-${word}`,
      "aria-pressed": current && pane.view === "neighbours",
      title: bits == null ? null : `${bits.toFixed(2)} bits`,
      style: bits == null ? {} : { backgroundColor: shade(AMBERS, bits / DARKEST_BITS) },
      onclick: choose,
      onkeydown(event) {
        const forward = getComputedStyle(button).direction === "rtl" ? -1 : 1;
        arrows((right, down) => buttons[buttons.indexOf(button) + right * forward + down]?.focus())(event);
        if (event.key === "Enter" || event.key === " ") event.preventDefault(), choose();
      },
    }, marked(characters, marks, start, stop));
    nodes.push(marked(characters, marks, done, start), button);
    buttons.push(button);
    done = stop;
  }
  return [nodes, marked(characters, marks, done, characters.length)];
}

export function sentence(pane, row) {
  const cells = Object.entries(row.cells).filter(([, value]) => value);
  const ontoggle = ({ target }) => opened[target.open ? "add" : "delete"](pane.suffix);
  return html("div", {},
    html("div", { class: "meta" },
      html("bdi", {}, `id ${row.id}`), chip(row.label), html("bdi", {}, pane.column), html("bdi", {}, pane.model),
      row.surprisal && scale(AMBERS, "surprisal 0", `${DARKEST_BITS}+ bits`)),
    html("p", {
      class: `sentence ${row.text.length > 160 ? "long" : ""} ${row.surprisal ? "shaded" : ""}`,
      dir: "auto", lang: row.cells.language || null,
    }, words(pane, row)),
    html("details", { "data-unsaved": "", open: opened.has(pane.suffix) ? "" : null, ontoggle },
      html("summary", { "data-key": `columns${pane.suffix}` }, "All columns"),
      html("dl", {}, cells.map(([name, value]) => [html("dt", {}, name), html("dd", {}, html("bdi", {}, value))]))));
}
