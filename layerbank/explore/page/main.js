// Draws the page from the address, whenever that changes.

import { Trouble, ask, askAgain } from "./api.js";
import { attention } from "./attention.js";
import { board, show, withStillCopy } from "./board.js";
import { showControls, showStore } from "./controls.js";
import { byId, html } from "./dom.js";
import { features } from "./features.js";
import { showFilters } from "./filters.js";
import { lens } from "./lens.js";
import { map } from "./map.js";
import { neighbours } from "./neighbours.js";
import { currentPanes } from "./panes.js";
import { forgetRows, showRows } from "./rows.js";
import { download, fileName, picture } from "./save.js";
import { sentence } from "./sentence.js";
import { notices, say } from "./state.js";
import { surprisal } from "./surprisal.js";
import { explain, message } from "./trouble.js";

// A view fetches what it needs, and returns a function that makes the pane's parts from a `stage`,
// which board.js describes. That function changes nothing else, so it also serves to save a figure.
const VIEWS = { attention, neighbours, map, surprisal, lens, features };
const ENDINGS = ["svg", "png"];

let running = new AbortController();
let rendering;
let store;
let drawn = []; // the panes on the board

/** What the store must have for the pane's view. */
function needs({ view, site, vectors }) {
  if (view === "neighbours" || view === "features") return { feature: "hidden", site };
  if (view !== "map") return { feature: view };
  const ofTargets = vectors === "contextual" || vectors === "masked";
  return { feature: ofTargets ? vectors : "pooled", site };
}

/** The pane with a function that makes its parts. One pane's trouble leaves the other alone. */
async function prepare(pane, signal) {
  let row;
  try {
    if (pane.unmatched) {
      throw new Trouble({ kind: "unmatched", message: "Change the search, or remove a filter." });
    }
    row = await ask("row", { ...pane.source, row: pane.row }, signal);
    if (!row.valid && pane.view !== "map") {
      throw new Trouble({ kind: "skipped", message: row.reason });
    }
    const parts = await VIEWS[pane.view](pane, row, signal);
    return { ...pane, id: row.id, parts };
  } catch (trouble) {
    if (signal.aborted || trouble.kind === "stopped") throw trouble;
    const explanation = await explain(trouble, pane, needs(pane), signal);
    const parts = () => [row ? sentence(pane, row) : html("div"), explanation()];
    return { ...pane, id: row?.id, parts };
  }
}

async function openStore(signal) {
  // A newly loaded page has the store opened anew, to see later extractions.
  const served = await askAgain("store", { reopen: store ? null : 1 }, signal);
  if (store && served.id !== store.id) {
    forgetRows();
    say(`The server now shows another store: ${served.name}.`);
  }
  store = served;
  showStore(store);
}

function showTrouble(error) {
  board.replaceChildren(); // or the old picture would stand under the new controls
  const box = message(error);
  if (error.kind === "refused") box.append(html("p", {}, html("a", { href: "#" }, "Start again")));
  byId("trouble").replaceChildren(box);
}

async function render() {
  running.abort();
  running = new AbortController();
  const { signal } = running;
  document.body.setAttribute("aria-busy", true);
  const dimming = setTimeout(() => board.classList.add("waiting"), 400);
  try {
    await openStore(signal);
    const panes = await currentPanes(signal);
    showControls(panes);
    showFilters(panes[0]);
    byId("notices").textContent = notices().join(" ");
    const preparing = Promise.all(panes.map((pane) => prepare(pane, signal)));
    const [prepared] = await Promise.all([preparing, showRows(panes, signal)]);
    signal.throwIfAborted();
    byId("trouble").replaceChildren();
    const changed = (name) => prepared[0][name] !== drawn[0]?.[name];
    if (["view", "dataset", "row"].some(changed)) board.scrollTo(0, 0);
    drawn = prepared;
    show(drawn);
  } catch (error) {
    if (signal.aborted) return;
    showTrouble(error);
  } finally {
    clearTimeout(dimming);
  }
  board.classList.remove("waiting");
  for (const ending of ENDINGS) byId(`save-${ending}`).disabled = !board.querySelector("figure");
  document.body.setAttribute("aria-busy", false);
}

async function save(ending) {
  // What was chosen is saved, and not what it is about to replace.
  while (document.body.ariaBusy === "true") await rendering;
  if (!board.querySelector("figure")) return;
  await download(withStillCopy(drawn, picture), fileName(drawn), ending);
}

for (const ending of ENDINGS) byId(`save-${ending}`).addEventListener("click", () => save(ending));
for (const event of ["popstate", "resize"]) addEventListener(event, () => (rendering = render()));
rendering = render();
