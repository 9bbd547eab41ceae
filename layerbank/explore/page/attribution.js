// What each head and MLP adds to the logit of one token.

import { bands, middle, tick } from "./bands.js";
import { BLUE_TO_RED, INK, scale, shade } from "./colours.js";
import { html, isolated, levelled, range, svg } from "./dom.js";

const LISTED = 3;

/** With fewer decimals as it grows, so that it fits in a cell. */
function brief(share) {
  if (Math.abs(share) < 10) return share.toFixed(2);
  return share.toFixed(Math.abs(share) < 100 ? 1 : 0);
}

/** `shares` are [layer, part], and a layer's last part is its MLP. */
export function attribution({ layers, shares }, token, stage) {
  const parts = shares.length / layers.length;
  const top = stage.top("attribution") || 1;
  const isHead = (part) => part < parts - 1;
  function described(index) {
    const layer = layers[Math.floor(index / parts)];
    const part = index % parts;
    const name = isHead(part) ? `head ${part + 1}` : "MLP";
    return `layer ${layer}, ${name}: ${shares[index].toFixed(2)}`;
  }
  function cell(part, row, box) {
    const index = row * parts + part;
    return svg(
      "g",
      { class: "share" },
      svg("title", {}, described(index)),
      svg("rect", { ...box, fill: shade(BLUE_TO_RED, (1 + shares[index] / top) / 2) }),
      svg("text", { ...middle(box), fill: INK, "font-size": 10 }, brief(shares[index])),
    );
  }
  const heading = (part, box) => tick(isHead(part) ? part + 1 : "MLP", box);
  const table = bands({
    layers,
    count: parts,
    room: stage.width,
    narrowest: 30,
    widest: 46,
    heading,
    cell,
  });
  const ranked = range(shares.length).sort((a, b) => Math.abs(shares[b]) - Math.abs(shares[a]));
  return html(
    "figure",
    { class: "attribution" },
    html("h2", {}, `What each head and MLP adds to the logit of “${isolated(token.label)}”`),
    levelled("shares", table),
    html(
      "figcaption",
      {},
      scale(BLUE_TO_RED, (-top).toFixed(2), top.toFixed(2)),
      `Largest: ${ranked.slice(0, LISTED).map(described).join(" · ")}.`,
      " Direct effects only, against the mean logit. The embedding and biases are left out.",
    ),
  );
}
