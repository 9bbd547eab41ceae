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
  return () => html("section", { "aria-label": pane.suffix ? "Second row" : "Row" },
    row ? sentence(pane, row) : html("div"), trouble ? message(trouble) : view.value());
}

async function render() {
  running.abort();
  const { signal } = (running = new AbortController()), state = read();
  if (!Object.hasOwn(VIEWS, state.view)) state.view = "attention";
  document.body.setAttribute("aria-busy", true);
  try {
    showStore(await ask("store", {}, signal));
    const panes = await panesOf(state, signal);
    signal.throwIfAborted();
    showControls(panes);
    const [draws] = await Promise.all([Promise.all(panes.map((pane) => prepare(pane, signal))), showRows(panes, signal)]);
    signal.throwIfAborted();
    const { paddingLeft, columnGap } = getComputedStyle(board), focused = document.activeElement.dataset.key;
    const room = board.clientWidth - 2 * parseFloat(paddingLeft) - (panes.length - 1) * parseFloat(columnGap);
    for (const pane of panes) pane.width = Math.floor(room / panes.length);
    board.replaceChildren(...draws.map((draw) => draw()));
    if (focused) board.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
    byId("trouble").replaceChildren();
  } catch (error) {
    if (signal.aborted) return;
    board.replaceChildren(); // or the old picture would stand under the new controls
    byId("trouble").replaceChildren(message(error));
    if (error.kind === "refused") byId("trouble").firstChild.append(html("p", {}, html("a", { href: "#" }, "Start again")));
  }
  document.body.setAttribute("aria-busy", false);
}

addEventListener("popstate", render);
addEventListener("resize", render);
render();
