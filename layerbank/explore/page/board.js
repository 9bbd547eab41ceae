// Laying one or two panes side by side: on the page, or on a copy that is made to be saved.

import { byId, byPointer, html } from "./dom.js";

export const board = byId("panes");

/**
 * What a pane is drawn on. `top(name)` is the largest of the panes' `tops[name]`, so that they
 * share every scale. On a `still` stage nothing is animated.
 */
function stageOf(section, panes, still) {
  return {
    width: Math.floor(parseFloat(getComputedStyle(section).gridTemplateColumns)),
    height: board.clientHeight,
    still,
    compares: panes.length > 1,
    top: (name) => Math.max(...panes.map((pane) => pane.tops[name] ?? 0)),
  };
}

function level(first, second) {
  for (const part of first.querySelectorAll("[data-level]")) {
    const twin = second.querySelector(`[data-level="${part.dataset.level}"]`);
    if (!twin) continue;
    const drop = twin.getBoundingClientRect().top - part.getBoundingClientRect().top;
    const higher = drop > 0 ? part : twin;
    higher.style.paddingTop = `${Math.abs(drop)}px`;
  }
}

function fill(frame, panes, still) {
  const sections = frame.children;
  while (sections.length > panes.length) frame.lastChild.remove();
  while (sections.length < panes.length) {
    frame.append(html("section", { "aria-label": sections.length ? "Second row" : "Row" }));
  }
  const parts = panes.map((pane, at) => {
    sections[at].className = `with-${pane.view}`;
    return pane.parts(stageOf(sections[at], panes, still));
  });
  parts.forEach((children, at) => sections[at].replaceChildren(...children));
  if (panes.length > 1) level(...sections);
}

/** Scroll a part to what is chosen in it, if that is out of sight. Nothing around it moves. */
function reveal(part) {
  const chosen = part.querySelector(".cursor, .word[tabindex='0'], [aria-pressed='true']");
  if (!chosen) return;
  const { top, bottom } = chosen.getBoundingClientRect();
  const frame = part.getBoundingClientRect();
  if (bottom > frame.top && top < frame.bottom) return;
  part.scrollTop += top - frame.top - frame.height / 2;
}

/** Draw the panes on the page, which keeps its focus and how far each part was scrolled. */
export function show(panes) {
  const scrollers = () => [...board.querySelectorAll("[data-scroll]")];
  const scrolled = new Map(scrollers().map((part) => [part.dataset.scroll, part.scrollTop]));
  const pointed = scrollers().find((part) => part.matches(":hover"))?.dataset.scroll;
  const focused = document.activeElement.dataset.key;
  const { scrollTop } = board;
  fill(board, panes, false);
  board.scrollTop = scrollTop; // levelling measures the panes while they are still shorter
  for (const part of scrollers()) {
    const opening = part.matches(".turns") ? part.scrollHeight : 0; // a context opens at its end
    part.scrollTop = scrolled.get(part.dataset.scroll) ?? opening;
    if (!(byPointer() && part.dataset.scroll === pointed)) reveal(part);
  }
  const control = focused && board.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  if (!control) return;
  control.focus({ preventScroll: true });
  if (!byPointer()) control.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
}

/** What `use` makes of the panes when they are drawn anew from their data, whole and at rest. */
export function withStillCopy(panes, use) {
  const copy = html("div", { class: "panes saving", style: { width: `${board.offsetWidth}px` } });
  document.body.append(copy);
  try {
    fill(copy, panes, true);
    return use(copy);
  } finally {
    copy.remove();
  }
}
