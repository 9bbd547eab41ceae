// Draws the page from the address, whenever that changes.

import { Trouble, ask } from "./api.js";
import { attention } from "./attention.js";
import { showControls, showStore } from "./controls.js";
import { byId, html, message } from "./dom.js";
import { map } from "./map.js";
import { neighbours } from "./neighbours.js";
import { panesOf } from "./panes.js";
import { showRows } from "./rows.js";
import { sentence } from "./sentence.js";
import { read } from "./state.js";
import { surprisal } from "./surprisal.js";

// A view fetches what it needs, and returns a function that draws it.
const VIEWS = { attention, neighbours, map, surprisal };
const board = byId("panes");
let running = new AbortController();

/** A function that draws the pane. What troubles one pane leaves the other as it is. */
async function prepare(pane, signal) {
  const asked = ask("row", { ...pane.source, row: pane.row }, signal);
  const [{ value: row, reason: unread }, view] = await Promise.allSettled([asked, VIEWS[pane.view](pane, signal, asked)]);
  let trouble = view.reason;
  for (const error of [unread, trouble]) if (error?.kind === "stopped") throw error;
  if (pane.view !== "map") trouble = unread ?? (row.valid ? trouble : new Trouble({ kind: "skipped", message: row.reason }));
  return (panes) => [row ? sentence(pane, row) : html("div"), trouble ? message(trouble) : view.value(panes)];
}

function place(panes, draws) {
  const focused = document.activeElement.dataset.key;
  while (board.children.length > panes.length) board.lastChild.remove();
  while (board.children.length < panes.length) board.append(html("section", { "aria-label": board.firstChild ? "Second row" : "Row" }));
  const drawn = panes.map((pane, at) => {
    board.children[at].className = `with-${pane.view}`;
    pane.width = Math.floor(parseFloat(getComputedStyle(board.children[at]).gridTemplateColumns));
    return draws[at](panes);
  });
  drawn.forEach((parts, at) => board.children[at].replaceChildren(...parts));
  if (focused) board.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
}

async function render() {
  running.abort();
  const { signal } = (running = new AbortController()), state = read();
  if (!Object.hasOwn(VIEWS, state.view)) state.view = "attention";
  document.body.setAttribute("aria-busy", true);
  const dimming = setTimeout(() => board.classList.add("waiting"), 400);
  try {
    showStore(await ask("store", {}, signal));
    const panes = await panesOf(state, signal);
    signal.throwIfAborted();
    showControls(panes);
    const [draws] = await Promise.all([Promise.all(panes.map((pane) => prepare(pane, signal))), showRows(panes, signal)]);
    signal.throwIfAborted();
    place(panes, draws);
    byId("trouble").replaceChildren();
  } catch (error) {
    if (signal.aborted) return;
    board.replaceChildren(); // or the old picture would stand under the new controls
    byId("trouble").replaceChildren(message(error));
    if (error.kind === "refused") byId("trouble").firstChild.append(html("p", {}, html("a", { href: "#" }, "Start again")));
  } finally {
    clearTimeout(dimming);
  }
  board.classList.remove("waiting");
  for (const ending of ["svg", "png"]) byId(`save-${ending}`).disabled = !board.querySelector("figure");
  document.body.setAttribute("aria-busy", false);
}

addEventListener("popstate", render);
addEventListener("resize", render);
render();
