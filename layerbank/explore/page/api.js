// Questions to the server. Recent answers are kept, so Back and the layer slider are instant.

import { redraw } from "./state.js";

const ARRAYS = { float32: Float32Array, int32: Int32Array, int8: Int8Array, uint8: Uint8Array };
const MOST_KEPT = 200;
const kept = new Map();
let opening; // which opening of which store the kept answers are from

export class Trouble extends Error {
  constructor({ kind, message }) {
    super(message);
    this.kind = kind;
  }
}

const isPacked = (value) => value?.dtype in ARRAYS && value.base64 != null;

function unpack({ dtype, base64 }) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new ARRAYS[dtype](bytes.buffer);
}

function urlOf(name, fields) {
  const given = Object.entries(fields).filter(([, value]) => value != null);
  return `api/${name}?${new URLSearchParams(given)}`;
}

export async function ask(name, fields, signal) {
  return kept.get(urlOf(name, fields)) ?? askAgain(name, fields, signal);
}

async function request(url, signal) {
  try {
    const response = await fetch(url, { signal });
    return { response, body: await response.text() };
  } catch {
    signal?.throwIfAborted();
    const message = "Run layerbank explore again, then reload this page.";
    throw new Trouble({ kind: "stopped", message });
  }
}

export async function askAgain(name, fields, signal) {
  const url = urlOf(name, fields);
  const { response, body } = await request(url, signal);
  const earlier = opening;
  opening = response.headers.get("Store-Opening") ?? earlier;
  if (earlier && opening !== earlier) {
    // Nothing of the old store may stand beside this answer, so the whole page is drawn again.
    kept.clear();
    redraw();
    throw new Error("The store has changed.");
  }
  if (response.status === 403) throw new Trouble({ kind: "refused", message: body });
  if (response.status === 422) throw new Trouble(JSON.parse(body));
  if (!response.ok) {
    throw new Error(`The server answered ${response.status}. Its terminal has the details.`);
  }
  const answer = JSON.parse(body);
  for (const [key, value] of Object.entries(answer)) {
    if (isPacked(value)) answer[key] = unpack(value);
  }
  kept.set(url, answer);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  return answer;
}
