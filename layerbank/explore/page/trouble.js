// What stands in place of a figure that cannot be drawn.

import { ask } from "./api.js";
import { change } from "./controls.js";
import { html, isolated } from "./dom.js";

const TITLES = {
  missing: "Not in this store",
  damaged: "The store is damaged",
  unreadable: "The store cannot be read",
  refused: "This cannot be shown",
  skipped: "This row has no features",
  unmatched: "No row matches",
  stopped: "The server has stopped",
};

/** `offers` are the buttons that `offersOf` made for it. */
export function message(trouble, offers = []) {
  const [, words, command] = trouble.message.match(/^(.*?)(?:(?<=: )(layerbank .*))?$/s);
  const title = offers.length ? "Not stored for this model" : TITLES[trouble.kind];
  return html(
    "div",
    { class: "message", "data-kind": trouble.kind },
    html("strong", {}, title ?? "Something went wrong"),
    offers.length > 0 && html("p", { class: "offers", "data-unsaved": "" }, offers),
    html("p", {}, words),
    command && html("code", {}, command),
  );
}

/** The other models of the store that have a feature at a site. */
export async function holders(pane, { feature, site }, signal) {
  const { models } = await ask("holders", { ...pane.source, feature, at: site }, signal);
  return models.filter((model) => model !== pane.model);
}

/** A button for each model, which shows it in the pane and sets the fields `besides`. */
export function offersOf(pane, models, besides = {}) {
  return models.map((model) => {
    const onclick = () => change(`model${pane.suffix}`, model, { besides });
    return html("button", { onclick }, `Show ${isolated(model)}`);
  });
}

/** A function that draws the trouble, and offers any model that has what is `needed`. */
export async function explain(trouble, pane, needed, signal) {
  const models = trouble.kind === "missing" ? await holders(pane, needed, signal) : [];
  return () => message(trouble, offersOf(pane, models));
}
