// The features view: the dimensions of a site that are most active at a token, and what else the
// chosen one responds to.

import { ask } from "./api.js";
import { BLUE_TO_RED, WHITE_TO_RED, scale, shade } from "./colours.js";
import { dimensionOf, toDimension } from "./dimension.js";
import { hint, html, isolated, largest, levelled } from "./dom.js";
import { bar, foundLink } from "./found.js";
import { reading } from "./readout.js";
import { chosenWord, sentence } from "./sentence.js";
import { go } from "./state.js";
import { holders, offersOf } from "./trouble.js";

/** Three digits, whether a site's values are hundreds or thousandths. */
const spell = (value) =>
  Math.abs(value) >= 100 || !value ? value.toFixed(0) : value.toPrecision(3);

/** What one of the site's dimensions is called. */
function nounOf({ site, about }) {
  if (site === "neurons") return "neuron";
  return about.derived.includes(site) ? "feature" : "dimension";
}

const placeOf = ({ site, layer }) =>
  site === "neurons" ? `layer ${layer}` : `${site}, layer ${layer}`;

/** The row's tokens as `sentence` takes them, shaded by the chosen feature if there is one. */
function shadedTokens(pane, { tokens, chosen, values }, name, stage) {
  const top = stage.top("feature") || 1;
  function piece({ position, start, stop, label }) {
    const current = position === chosen.position;
    const choose = () => go(pane.scoped({ position, word: start }));
    const shading = values && {
      title: spell(values[position]),
      colour: shade(BLUE_TO_RED, (1 + values[position] / top) / 2),
    };
    return { start, stop, label, current, pressed: current, choose, ...shading };
  }
  const pieces = tokens.map(piece);
  if (!values) return { pieces };
  if (!stage.top("negative")) return { pieces, key: scale(WHITE_TO_RED, `${name}: 0`, spell(top)) };
  return { pieces, key: scale(BLUE_TO_RED, `${name}: ${spell(-top)}`, spell(top)) };
}

function mostActive(pane, { chosen, active }, stage) {
  const noun = nounOf(pane);
  function entry({ dimension, value }) {
    const pressed = dimension === dimensionOf(pane);
    const attributes = {
      "aria-pressed": pressed,
      "data-key": `feature${pane.suffix}-${dimension}`,
      onclick: () => go(toDimension(pane, pressed ? "" : dimension)),
    };
    return html(
      "button",
      attributes,
      html("span", { class: "dimension" }, `#${dimension}`),
      bar(value / stage.top("active")),
      html("span", { class: "number" }, spell(value)),
    );
  }
  const entries = active.length
    ? active.map(entry)
    : html("p", { class: "note" }, "None is above 0.");
  return html(
    "figure",
    {},
    html(
      "h2",
      { class: "cut" },
      `Most active ${noun}s at “${isolated(chosen.label)}” · ${placeOf(pane)}`,
    ),
    html("div", { class: "active" }, entries),
  );
}

function strongest(pane, { chosen, values }, examples, name, stage) {
  function item(example, rank) {
    const { value, position, span } = example;
    const share = value / stage.top("feature");
    const link = foundLink(pane, example, {
      rank,
      value: spell(value),
      share,
      chosen: { position, word: span[0] },
    });
    if (example.row === pane.row && position === chosen.position) link.ariaCurrent = "true";
    return html("li", {}, link);
  }
  const scroll = JSON.stringify(["examples", pane.suffix, pane.source, pane.feature]);
  return html(
    "figure",
    {},
    html("h2", { class: "cut" }, `Strongest examples of ${name}`),
    reading(`Here, at “${isolated(chosen.label)}”`, spell(values[chosen.position])),
    html("ol", { class: "findings examples", "data-scroll": scroll }, examples.map(item)),
    html(
      "figcaption",
      {},
      examples.length === 0 && "It is active at no token. ",
      "Among the tokens of all rows of this text column, whatever the filter.",
      " Special tokens and a causal model's very first token are left out.",
    ),
  );
}

/** For a model that has only its hidden states: where neurons are to be had. */
async function adviceOnNeurons(pane, signal) {
  if (pane.about.sites.length > 1 || pane.site !== "hidden") return null;
  const models = await holders(pane, { feature: "hidden", site: "neurons" }, signal);
  return () =>
    hint(
      "These are dimensions of the hidden state. For neurons, extract with --site neurons. ",
      html("span", { class: "offers" }, offersOf(pane, models, { site: "neurons" })),
    );
}

export async function features(pane, row, signal) {
  const dimension = dimensionOf(pane);
  const fields = { ...pane.source, site: pane.site, layer: pane.layer, dimension };
  const token = { row: pane.row, position: pane.position, word: chosenWord(pane, row) };
  const [answer, examples, advice] = await Promise.all([
    ask("features", { ...fields, ...token }, signal),
    dimension !== null && ask("examples", fields, signal),
    adviceOnNeurons(pane, signal),
  ]);
  pane.tops.active = answer.active[0]?.value;
  if (examples) {
    // Against the strongest example, a shade means the same in every row.
    pane.tops.negative = largest(answer.tokens.map(({ position }) => -answer.values[position]));
    pane.tops.feature = Math.max(examples[0]?.value ?? 0, pane.tops.negative);
  }
  const noun = nounOf(pane);
  const name = `${noun} ${dimension}`;
  return (stage) => {
    const below = examples
      ? strongest(pane, answer, examples, name, stage)
      : hint(
          `Click another token, or choose a ${noun} to shade the text by it and list its examples.`,
        );
    return [
      sentence(pane, row, shadedTokens(pane, answer, name, stage)),
      html(
        "div",
        { class: "features" },
        mostActive(pane, answer, stage),
        levelled("examples", below),
        advice?.(),
      ),
    ];
  };
}
