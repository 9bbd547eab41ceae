// Laid-out panes as a file of plain SVG shapes and text, which any drawing program opens.

import { dimensionOf } from "./dimension.js";
import { html, svg } from "./dom.js";

const MARGIN = 16;
const MOST_PIXELS = 16000; // a side of a canvas
const NOT_IN_XML = /[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g;

const place = ({ x, y, width, height }) => ({ x, y, width, height });
const graphemes = new Intl.Segmenter();

/** The words of a text node, each with its box. One that wraps, as Japanese does, is cut there. */
function* runs(node) {
  function stretch(from, to) {
    const range = new Range();
    range.setStart(node, from);
    range.setEnd(node, to);
    return range;
  }
  function isOneLine(from, to) {
    const boxes = [...stretch(from, to).getClientRects()];
    return boxes.every((box) => Math.abs(box.top - boxes[0].top) < box.height / 2);
  }
  const run = (from, to) => [node.data.slice(from, to), stretch(from, to).getBoundingClientRect()];

  // A phrase stays whole where it can, so that another font keeps its spaces.
  const phrase = /\S(.*\S)?/s.exec(node.data);
  const isWhole = phrase && isOneLine(phrase.index, phrase.index + phrase[0].length);
  for (const { 0: word, index } of isWhole ? [phrase] : node.data.matchAll(/\S+/g)) {
    let from = index;
    const wraps = !isOneLine(index, index + word.length);
    for (const { segment, index: at } of wraps ? graphemes.segment(word) : []) {
      if (isOneLine(from, index + at + segment.length)) continue;
      yield run(from, index + at);
      from = index + at;
    }
    yield run(from, index + word.length);
  }
}

function fromText(node) {
  const style = getComputedStyle(node.parentElement);
  const look = {
    fill: style.color,
    direction: style.direction,
    "font-size": style.fontSize,
    "font-weight": style.fontWeight,
    "text-anchor": "middle",
    "text-decoration": style.textDecorationLine === "underline" ? "underline" : null,
  };
  return [...runs(node)].map(([words, box]) => {
    const baseline = box.y + box.height / 2 + 0.36 * parseFloat(style.fontSize);
    return svg("text", { x: box.x + box.width / 2, y: baseline, ...look }, words);
  });
}

/** Enlarged here, since many viewers would blur the cells. */
function fromCanvas(node) {
  const box = node.getBoundingClientRect();
  const by = Math.ceil((2 * box.width) / node.width);
  const copy = html("canvas", { width: node.width * by, height: node.height * by });
  const context = copy.getContext("2d");
  context.imageSmoothingEnabled = false;
  context.drawImage(node, 0, 0, copy.width, copy.height);
  const image = svg("image", place(box));
  image.setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", copy.toDataURL());
  return image;
}

function fromDrawing(node) {
  const { x, y } = node.getBoundingClientRect();
  const copy = node.cloneNode(true);
  for (const part of copy.querySelectorAll("[data-unsaved], title")) part.remove();
  const attributes = {
    transform: `translate(${x} ${y})`,
    "font-size": getComputedStyle(node).fontSize,
  };
  return svg("g", attributes, [...copy.childNodes]);
}

/** An element's background, and its outline if it is chosen. */
function backdrop(node) {
  const style = getComputedStyle(node);
  const isFilled = style.backgroundColor !== "rgba(0, 0, 0, 0)";
  const stroke = node.ariaPressed === "true" ? style.color : null;
  if (!isFilled && !stroke) return [];
  const look = {
    rx: parseFloat(style.borderRadius) || 0,
    fill: isFilled ? style.backgroundColor : "none",
    stroke,
  };
  return [...node.getClientRects()].map((box) => svg("rect", { ...place(box), ...look }));
}

function shapes(node) {
  if (node instanceof Text) return fromText(node);
  if (node.hasAttribute("data-unsaved")) return [];
  if (node instanceof HTMLCanvasElement) return fromCanvas(node);
  if (node instanceof SVGElement) return fromDrawing(node);
  return [backdrop(node), [...node.childNodes].map(shapes)];
}

/** The SVG markup of an element that is in the document, with its width and height. */
export function picture(element) {
  const content = svg("g", {}, shapes(element));
  const root = svg("svg", { "font-family": getComputedStyle(element).fontFamily }, content);
  element.append(root); // to be measured
  const box = content.getBBox();
  root.remove();
  const x = box.x - MARGIN;
  const y = box.y - MARGIN;
  const width = Math.ceil(box.width + 2 * MARGIN);
  const height = Math.ceil(box.height + 2 * MARGIN);
  root.setAttribute("width", width);
  root.setAttribute("height", height);
  root.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
  root.prepend(svg("rect", { x, y, width, height, fill: "#fff" }));
  const markup = new XMLSerializer().serializeToString(root).replace(NOT_IN_XML, "\ufffd");
  return { markup, width, height };
}

/** FNV-1a */
function hashOf(text) {
  let hash = 2166136261;
  for (const character of text) hash = Math.imul(hash ^ character.codePointAt(0), 16777619) >>> 0;
  return hash.toString(36);
}

/** What the first pane shows, and a hash of every choice, so that no two figures share a name. */
export function fileName(panes) {
  const [{ view, model, dataset, column, id, layer, head }] = panes;
  const dimension = dimensionOf(panes[0]);
  const parts = [
    view,
    model.split("/").at(-1),
    dataset,
    column,
    view !== "map" && `id${id}`,
    view !== "surprisal" && `layer${layer}`,
    view === "attention" && `head${head}`,
    view === "features" && dimension !== null && `feature${dimension}`,
  ];
  const plain = (part) => part.replace(/[^\p{L}\p{N}+-]+/gu, "-").match(/.{0,24}/u)[0];
  return [...parts.filter(Boolean).map(plain), hashOf(JSON.stringify(panes))].join("_");
}

async function asPng(drawing, width, height) {
  const image = html("img", { src: URL.createObjectURL(drawing) });
  await image.decode();
  const by = Math.min(3, MOST_PIXELS / Math.max(width, height));
  const canvas = html("canvas", { width: Math.floor(width * by), height: Math.floor(height * by) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

export async function download({ markup, width, height }, name, ending) {
  const drawing = new Blob([markup], { type: "image/svg+xml" });
  const file = ending === "png" ? await asPng(drawing, width, height) : drawing;
  const href = URL.createObjectURL(file);
  html("a", { href, download: `${name}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
