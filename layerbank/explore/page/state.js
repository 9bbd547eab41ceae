// The address holds the whole state, after the #.

export const read = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function link(changes) {
  const fields = Object.entries({ ...read(), ...changes }).filter(([, value]) => (value ?? "") !== "");
  return `#${new URLSearchParams(fields)}`;
}

let last = { fields: "", time: 0 };

/** Change some fields; null clears one. A `gradual` run of changes, such as typing, is one step of Back. */
export function go(changes, gradual = false) {
  const address = link(changes), fields = gradual && Object.keys(changes).join();
  if (address === location.hash) return;
  const continued = fields && fields === last.fields && Date.now() - last.time < 1000;
  history[continued ? "replaceState" : "pushState"](null, "", address);
  last = { fields, time: Date.now() };
  dispatchEvent(new Event("popstate"));
}

/** The changes that open a row. The word and the token chosen in the old one mean nothing there. */
export const toRow = (row) => ({ row, word: null, token: null, word2: null, token2: null });

export const NO_SECOND = { row2: null, model2: null, column2: null, layer2: null, head2: null, word2: null, token2: null };
