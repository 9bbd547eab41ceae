// The lines above a drawing that read out what is pointed at. Their height is fixed, whatever they
// say, so the drawing never moves from under the pointer.

import { html } from "./dom.js";

const LINE = 20;

/** `show(children)` fills it, and `show()` brings back the hint, which is not saved. */
export function readoutOf(lines, hint) {
  const style = { height: `${lines * LINE}px`, lineHeight: `${LINE}px` };
  const element = html("div", { class: "readout", role: "status", style });
  function show(children) {
    element.toggleAttribute("data-unsaved", !children);
    element.replaceChildren(...(children ?? [hint]));
  }
  show();
  return { element, show };
}

/** One line. If it is too long the name is cut, and the value stays. */
export const reading = (name, value) =>
  html("div", { class: "reading" }, html("span", {}, `${name}: `), html("span", {}, value));
