// Making elements. Strings only ever become text nodes, so no text is ever read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const range = (length) => Array.from({ length }, (_, at) => at);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const calm = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

/** Keeps right-to-left text from reordering what stands around it. */
export const isolated = (text) => `\u2068${text}\u2069`;

/** Where the pointer is within the element that listens. */
export function pointer(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** A key listener that calls `move(right, down)` for the arrow keys. */
export const arrows = (move) => (event) => {
  if (!ARROWS[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  move(...ARROWS[event.key]);
};

let pointing = false;
addEventListener("pointerdown", () => (pointing = true), { capture: true });
addEventListener("keydown", () => (pointing = false), { capture: true });

/** Whether the reader's last action was by pointer. Then nothing may scroll away from under it. */
export const byPointer = () => pointing;

/** Give a <select> these values, or [value, text] pairs. */
export function offer(select, choices) {
  const options = choices.map((choice) => {
    const [value, text] = Array.isArray(choice) ? choice : [choice, choice];
    return html("option", { value }, text);
  });
  const isThere = (option, at) => option.isEqualNode(select.options[at]);
  if (options.length === select.length && options.every(isThere)) return; // it may be open
  select.replaceChildren(...options);
}

/** Parts of one name begin at the same height in both panes. */
export const levelled = (name, ...children) => html("div", { "data-level": name }, children);

/** A hint for the screen, which a saved figure leaves out. */
export const hint = (...children) => html("p", { class: "note", "data-unsaved": "" }, children);
