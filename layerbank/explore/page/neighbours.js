// The neighbours view: the words closest to the chosen one, each in its sentence.

import { ask } from "./api.js";
import { calm, hint, html, isolated, levelled } from "./dom.js";
import { foundLink } from "./found.js";
import { chosenWord, sentence } from "./sentence.js";
import { chip, whichVectors, wordOf } from "./text.js";

const heightIn = (list, item) => item.offsetTop - list.offsetTop;

/** Slide each word from its place in the last list, so the eye can follow it between layers. */
function slide(list, old) {
  const before = new Map([...old.children].map((item) => [item.dataset.word, heightIn(old, item)]));
  requestAnimationFrame(() => {
    for (const item of list.children) {
      const by = before.get(item.dataset.word) - heightIn(list, item);
      const frames = Number.isNaN(by) ? { opacity: [0, 1] } : { translate: [`0 ${by}px`, "0 0"] };
      item.animate(frames, { duration: 300, easing: "ease-out" });
    }
  });
}

export async function neighbours(pane, row, signal) {
  const { source, layer, site, scale } = pane;
  const word = chosenWord(pane, row);
  const closest = await ask(
    "neighbours",
    { ...source, row: pane.row, word, layer, site, scale },
    signal,
  );

  function item(other, rank) {
    const { cosine, span } = other;
    const link = foundLink(pane, other, {
      rank,
      value: cosine.toFixed(3),
      share: cosine,
      chosen: { word: span[0] },
    });
    if (other.row === pane.row) link.lastChild.prepend(chip("same row"));
    return html("li", { "data-word": `${other.row}:${span}` }, link);
  }
  return ({ still }) => {
    const list = html(
      "ol",
      { class: "findings neighbours", "data-pane": pane.suffix },
      closest.map(item),
    );
    const old = document.querySelector(`.neighbours[data-pane="${pane.suffix}"]`);
    if (old && !still && !calm()) slide(list, old);
    const figure = html(
      "figure",
      {},
      html(
        "h2",
        {},
        `Closest to “${isolated(wordOf(row, word))}” at layer ${layer}`,
        whichVectors(pane),
      ),
      levelled("list", list),
      html(
        "figcaption",
        {},
        "By cosine, among the words of all rows of this text column, whatever the filter.",
        " A word's vector is the mean of its tokens.",
      ),
      hint("Click another word of the sentence, or move the Layer slider."),
    );
    return [sentence(pane, row), figure];
  };
}
