// The attention view: every head of a row, and one of them enlarged.

import { ask } from "./api.js";
import { html } from "./dom.js";
import { heads } from "./heads.js";
import { largest } from "./labels.js";
import { lines } from "./lines.js";
import { matrix } from "./matrix.js";

const GAP = 40;

export async function attention(pane, signal) {
  const fields = { ...pane.source, row: pane.row, unit: pane.unit, special: pane.special };
  const [grid, head] = await Promise.all([
    pane.grid !== "hide" && ask("grid", fields, signal),
    ask("head", { ...fields, layer: pane.layer, head: pane.head }, signal),
  ]);
  pane.strongest = largest(head.weights);
  return (panes) => {
    const top = Math.max(...panes.map((own) => own.strongest ?? 0)); // one scale, or they could not be compared
    const wide = grid && pane.width >= 760;
    const gridWidth = Math.min(wide ? pane.width * 0.48 : pane.width, 24 + 46 * pane.about.heads, 620);
    const width = Math.min(wide ? pane.width - gridWidth - GAP - 1 : pane.width, 1400);
    const readout = html("p", { class: "readout", role: "status", "data-unsaved": "" });
    const [drawing, note] = (pane.draw === "matrix" ? matrix : lines)(pane, { ...head, top }, width, readout);
    const figures = [
      html("figure", { style: { width: `${width}px` } },
        html("h2", {}, `Layer ${pane.layer}, head ${pane.head}`), readout, drawing,
        html("figcaption", {}, note,
          pane.unit === "words" && " A word's tokens are summed as keys and averaged as queries.",
          pane.special === "hide" && " Special tokens are hidden, and the other weights are not rescaled.")),
      grid && heads(pane, grid, gridWidth),
    ];
    return html("div", { class: "attention" }, wide ? figures.reverse() : figures);
  };
}
