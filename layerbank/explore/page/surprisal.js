// The surprisal view: each word's bits as a bar.

import { Trouble } from "./api.js";
import { AMBERS, DARKEST_BITS, shade } from "./colours.js";
import { html, largest, levelled } from "./dom.js";
import { sentence } from "./sentence.js";
import { wordOf } from "./text.js";

function ofTargets({ targets, target_surprisal: bits }) {
  const name = targets.length > 1 ? "targets together" : "target";
  return bits !== null && ` · the ${name}: ${bits.toFixed(2)}`;
}

export async function surprisal(pane, row) {
  if (!row.surprisal) throw new Trouble(row.unshaded);
  pane.tops.bits = Math.max(DARKEST_BITS, largest(row.surprisal));
  return (stage) => {
    function line(bits, word) {
      const style = {
        width: `${(bits / stage.top("bits")) * 100}%`,
        backgroundColor: shade(AMBERS, 0.3 + (0.7 * bits) / DARKEST_BITS),
      };
      return [
        html("span", {}, html("bdi", {}, wordOf(row, word))),
        html("span", { class: "number" }, bits?.toFixed(2) ?? "–"),
        html("div", { style }),
      ];
    }
    const figure = html(
      "figure",
      {},
      html("h2", {}, "Surprisal, in bits", ofTargets(row)),
      levelled("bars", html("div", { class: "bits" }, row.surprisal.map(line))),
      html(
        "figcaption",
        {},
        "A word's surprisal is the sum over its tokens, with any of white space alone before it.",
        row.shares_tokens &&
          " Some words share a token, which counts in each, so do not add them up.",
        row.surprisal.includes(null) && " A dash marks a word that has none.",
      ),
    );
    return [sentence(pane, row), figure];
  };
}
