// The neighbours view: the words closest to the chosen one, each in its sentence.

import { ask } from "./api.js";
import { calm, html, isolated } from "./dom.js";
import { chosenWord } from "./sentence.js";
import { link, toRow, unchosen } from "./state.js";
import { chip, excerpt, whichVectors, wordOf } from "./text.js";

/** Slide each word from where it stood in the last list, so the eye can follow it from layer to layer. */
function slide(list, old) {
  const tops = new Map([...old.children].map((item) => [item.dataset.word, item.offsetTop - old.offsetTop]));
  requestAnimationFrame(() => {
    for (const item of list.children) {
      const by = tops.get(item.dataset.word) - (item.offsetTop - list.offsetTop);
      item.animate(Number.isNaN(by) ? { opacity: [0, 1] } : { translate: [`0 ${by}px`, "0 0"] }, { duration: 300, easing: "ease-out" });
    }
  });
}

export async function neighbours(pane, signal, asked) {
  const row = await asked, word = chosenWord(pane, row);
  const found = await ask("neighbours", { ...pane.source, row: pane.row, word, layer: pane.layer, site: pane.site, scale: pane.scale }, signal);
  return () => {
    const id = `neighbours${pane.suffix}`, old = document.getElementById(id);
    const list = html("ol", { id, class: "neighbours" }, found.map((other, rank) =>
      html("li", { "data-word": `${other.row}:${other.span}` },
        html("a", { href: link({ ...(pane.suffix ? unchosen("2") : toRow(other.row)), ...pane.scoped({ row: other.row, word: other.span[0] }) }), "data-key": `${id}-${rank}` },
          html("span", { class: "number" }, other.cosine.toFixed(3)),
          html("div", { class: "bar" }, html("div", { style: { width: `${Math.max(other.cosine, 0) * 100}%` } })),
          excerpt(other.text, { found: [other.span] }, 170),
          html("div", { class: "meta" }, other.row === pane.row && chip("same row"), chip(other.label), html("bdi", {}, `id ${other.id}`))))));
    if (old && !calm()) slide(list, old);
    return html("figure", {},
      html("h2", {}, `Closest to “${isolated(wordOf(row, word))}” at layer ${pane.layer}`, whichVectors(pane)), list,
      html("figcaption", {}, "By cosine, among the words of all rows of this text column, whatever the filter. A word's vector is the mean of its tokens."),
      html("p", { class: "note", "data-unsaved": "" }, "Click another word of the sentence, or move the Layer slider."));
  };
}
