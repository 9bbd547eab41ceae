// The chosen row at the top of a pane. Its words are buttons, shaded by any stored surprisal.

import { AMBERS, DARKEST_BITS, scale, shade } from "./colours.js";
import { arrows, html, levelled } from "./dom.js";
import { go } from "./state.js";
import { chip, marked, wordAt } from "./text.js";

const UNKNOWN_TEMPLATE =
  "It marks each turn, and may add a system prompt. The store lacks its text for this row.";

const opened = new Set(); // the panes that list all columns

/** The word in the address, or else the row's last target, or its first word. */
export function chosenWord(pane, row) {
  const word = wordAt(row, pane.word);
  if (word >= 0) return word;
  const [start, stop] = row.targets.at(-1) ?? [];
  const target = row.words.findIndex(([from, to]) => from < stop && to > start);
  return Math.max(target, 0);
}

/** A click ranks the heads or opens the word's token, and in other views gives its neighbours. */
function chooseWord(pane, word, pressed) {
  if (pane.view === "attention") {
    go({ grid: null, ...pane.scoped({ word: pressed ? null : word }) });
  } else {
    const view = pane.view === "lens" ? "lens" : "neighbours";
    go({ view, ...pane.scoped({ word, position: null }) });
  }
}

/** The row's words, as `sentence` takes its pieces. */
function words(pane, row) {
  const [chosen] = row.words[chosenWord(pane, row)] ?? row.words[0] ?? [];
  const isRanked = pane.view === "attention" && wordAt(row, pane.word) >= 0;
  const inOrder = [...row.words.entries()].sort(([, a], [, b]) => a[0] - b[0]);
  const pieces = [];
  for (const [word, [start, stop]] of inOrder) {
    if (start < pieces.at(-1)?.stop) continue; // words that share a span are one button
    const bits = row.surprisal?.[word];
    const current = start <= chosen && chosen < stop;
    const pressed = current && (pane.view === "neighbours" || isRanked);
    const shading = bits != null && {
      title: `${bits.toFixed(2)} bits`,
      colour: shade(AMBERS, bits / DARKEST_BITS),
    };
    const choose = () => chooseWord(pane, start, pressed);
    pieces.push({ start, stop, current, pressed, choose, ...shading });
  }
  return { pieces, key: row.surprisal && scale(AMBERS, "surprisal 0", `${DARKEST_BITS}+ bits`) };
}

function onPieceKey(event) {
  const button = event.currentTarget;
  const buttons = [...button.parentElement.querySelectorAll(".word")];
  const forward = getComputedStyle(button).direction === "rtl" ? -1 : 1;
  const move = (right, down) => buttons[buttons.indexOf(button) + right * forward + down]?.focus();
  arrows(move)(event);
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  button.click();
}

/** The text, with a button for each piece. A piece with a `label` shows that for its characters. */
function withButtons(pane, row, pieces) {
  const characters = [...row.text];
  const between = (from, to) => from < to && marked(characters, { target: row.targets }, from, to);
  const nodes = [];
  let done = 0;
  for (const [number, piece] of pieces.entries()) {
    const attributes = {
      class: piece.label ? "word part" : "word",
      role: "button",
      tabindex: piece.current ? 0 : -1,
      "data-key": `word${pane.suffix}-${number}`,
      "aria-pressed": piece.pressed,
      title: piece.title,
      style: { backgroundColor: piece.colour ?? "" },
      onclick: piece.choose,
      onkeydown: onPieceKey,
    };
    nodes.push(between(done, piece.start));
    nodes.push(html("span", attributes, piece.label ?? between(piece.start, piece.stop)));
    done = Math.max(done, piece.stop);
  }
  return [nodes, between(done, characters.length)];
}

/** What the model read before the text: a chat template's opening, and a context or turns. */
function readBefore({ template, turns }, place) {
  const turn = ({ role, content }) => html("p", { dir: "auto" }, chip(role), " ", content);
  const box = (name, children) =>
    html("div", { class: `context ${name}`, "data-scroll": `${name} ${place}` }, children);
  const opening = template ? template.replaceAll("\n", " ↵ ") : html("i", {}, UNKNOWN_TEMPLATE);
  return [
    template !== null && box("template", turn({ role: "template", content: opening })),
    turns.length > 0 && box("turns", turns.map(turn)),
  ];
}

function narrowing({ search, where }) {
  const pairs = [...new URLSearchParams(where)];
  const phrases = pairs.map(([name, cell]) => `${name} = ${cell || "empty"}`);
  if (search) phrases.unshift(`search “${search}”`);
  return phrases.length > 0 && html("bdi", {}, `filter: ${phrases.join(", ")}`);
}

function allColumns({ suffix }, row) {
  function ontoggle({ target }) {
    if (target.open) opened.add(suffix);
    else opened.delete(suffix);
  }
  const filled = Object.entries(row.cells).filter(([, value]) => value);
  const entry = ([name, value]) => [html("dt", {}, name), html("dd", {}, html("bdi", {}, value))];
  return html(
    "details",
    { "data-unsaved": "", open: opened.has(suffix) ? "" : null, ontoggle },
    html("summary", { "data-key": `columns${suffix}` }, "All columns"),
    html("dl", {}, filled.map(entry)),
  );
}

/** `pieces` are its buttons, in order, and `key` explains their shading. */
export function sentence(pane, row, { pieces, key } = words(pane, row)) {
  const place = JSON.stringify([pane.suffix, pane.source, pane.row]);
  const source = [pane.dataset, pane.column, pane.model].map((name) => html("bdi", {}, name));
  const text = html(
    "p",
    { class: "sentence", dir: "auto", lang: row.cells.language || null, "data-scroll": place },
    withButtons(pane, row, pieces),
  );
  text.classList.toggle("long", row.text.length > 160);
  text.classList.toggle("shaded", Boolean(key));
  return html(
    "div",
    { class: "row" },
    html(
      "div",
      { class: "meta" },
      html("bdi", {}, `id ${row.id}`),
      chip(row.label),
      source,
      narrowing(pane),
      key,
    ),
    readBefore(row.context, place),
    levelled("sentence", text),
    allColumns(pane, row),
  );
}
