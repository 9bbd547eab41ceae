// The surprisal view: each word's bits as a bar.

import { Trouble } from "./api.js";
import { AMBERS, shade } from "./colours.js";
import { html } from "./dom.js";
import { DARKEST_BITS } from "./sentence.js";
import { wordOf } from "./text.js";

export async function surprisal(pane, signal, asked) {
  const row = await asked;
  if (!row.surprisal) throw new Trouble(row.unshaded ?? { message: "" });
  pane.mostBits = Math.max(DARKEST_BITS, ...row.surprisal);
  const share = (bits, panes) => bits / Math.max(...panes.map((own) => own.mostBits ?? 0));
  return (panes) => html("figure", {},
    html("h2", {}, "Surprisal, in bits"),
    html("div", { class: "bits" }, row.surprisal.map((bits, word) => [
      html("span", {}, html("bdi", {}, wordOf(row, word))),
      html("span", { class: "number" }, bits?.toFixed(2) ?? "–"),
      html("div", { style: { width: `${share(bits, panes) * 100}%`, backgroundColor: shade(AMBERS, 0.3 + (0.7 * bits) / DARKEST_BITS) } }),
    ])),
    html("figcaption", {}, "A word's surprisal is the sum over its tokens.", row.surprisal.includes(null) && " A dash marks a word that has none."));
}
