// An entry in a list of words or tokens that were found in the store. It opens its row.

import { html } from "./dom.js";
import { linkToRow } from "./state.js";
import { chip, excerpt } from "./text.js";

export function bar(share) {
  return html(
    "div",
    { class: "bar" },
    html("div", { style: { width: `${Math.max(share, 0) * 100}%` } }),
  );
}

/** `share` is the length of its bar, and `chosen` is what it chooses within its row. */
export function foundLink(pane, found, { rank, value, share, chosen }) {
  const href = linkToRow(pane, found.row, chosen);
  return html(
    "a",
    { href, "data-key": `found${pane.suffix}-${rank}` },
    html("span", { class: "number" }, value),
    bar(share),
    excerpt(found.text, { found: [found.span] }, 170),
    html("div", { class: "meta" }, chip(found.label), html("bdi", {}, `id ${found.id}`)),
  );
}
