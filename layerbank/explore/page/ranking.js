// The grid of all layers and heads, shaded and ranked by their attention to one word.

import { bands, cursor, middle, tick } from "./bands.js";
import { BLUES, INK, TARGET, scale, shade } from "./colours.js";
import { hint, html, isolated, levelled, range, svg } from "./dom.js";
import { CURRENT, chooseHead, headAt, headKeys } from "./heads.js";

export const NARROWEST = 24; // a cell that still holds its value
const RANKED = 5;

export function ranking(pane, { received, queries }, room, stage, word) {
  const figure = (...parts) =>
    html(
      "figure",
      { class: "heads", style: { width: `${room}px` } },
      html("h2", {}, `Attention to “${isolated(word)}”`),
      parts,
    );
  if (!queries) {
    const note = "No other token of the text can see this word. Choose another.";
    return figure(html("p", { class: "note" }, note));
  }
  const { layers } = pane;
  const count = pane.about.heads;
  const top = stage.top("received");
  const choose = (index) => chooseHead(pane, (index % count) + 1, Math.floor(index / count));
  function nameOf(index) {
    const { layer, head } = headAt(pane, index);
    return `Layer ${layer}, head ${head}`;
  }
  function cell(column, row, box) {
    const index = row * count + column;
    const share = received[index] / top;
    const value = received[index].toFixed(top < 0.1 ? 3 : 2).replace(/^0/, "");
    const isChosen = column + 1 === pane.head && layers[row] === pane.layer;
    return svg(
      "g",
      { class: "received", onclick: () => choose(index) },
      svg("title", {}, `${nameOf(index)}: ${received[index].toFixed(3)}`),
      svg("rect", { ...box, fill: shade(BLUES, share) }),
      svg("text", { ...middle(box), "font-size": 10, fill: share > 0.5 ? "#fff" : INK }, value),
      isChosen && cursor(box, TARGET),
    );
  }
  function listed(index, rank) {
    const attributes = { "data-key": `rank${pane.suffix}-${rank}`, onclick: () => choose(index) };
    const value = html("span", { class: "number" }, received[index].toFixed(3));
    return html("li", {}, html("button", attributes, html("span", {}, nameOf(index)), value));
  }
  const heading = (column, box) => tick(column + 1, box, column + 1 === pane.head ? CURRENT : {});
  const table = bands({ layers, count, room, narrowest: NARROWEST, widest: 46, heading, cell });
  const ranked = range(received.length).sort((a, b) => received[b] - received[a]);
  const others = `${queries} other ${queries > 1 ? "tokens" : "token"}`;
  return figure(
    levelled("grid", html("div", headKeys(pane), table)),
    html("ol", { class: "ranking" }, ranked.slice(0, RANKED).map(listed)),
    html(
      "figcaption",
      {},
      scale(BLUES, "0", top.toFixed(3)),
      "Layers run down and heads across.",
      ` The mean over the ${others} of the text that can see the word.`,
    ),
    hint("Click the word again for the thumbnails."),
  );
}
