// The address holds the whole state, after the #.

export const read = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The filters, as [column, value] pairs. */
export const filters = () => [...new URLSearchParams(read().where)];
export const spellFilters = (pairs) => String(new URLSearchParams(pairs));
export const setFilters = (pairs) => go({ where: spellFilters(pairs) });
export const filtersWithout = (column, value) =>
  filters().filter(([name, cell]) => name !== column || cell !== value);

export const redraw = () => dispatchEvent(new Event("popstate"));

export function link(changes) {
  const fields = Object.entries({ ...read(), ...changes });
  const filled = fields.filter(([, value]) => (value ?? "") !== "");
  return `#${new URLSearchParams(filled)}`;
}

let last = { fields: "", time: 0 };

/** Change some fields; null clears one. A `gradual` run, such as typing, is one step of Back. */
export function go(changes, gradual = false) {
  const address = link(changes);
  if (address === location.hash) return;
  const fields = gradual ? Object.keys(changes).join() : "";
  const continued = gradual && fields === last.fields && Date.now() - last.time < 1000;
  if (continued) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  last = { fields, time: Date.now() };
  redraw();
}

let said = { address: null, lines: [] };

/** What the page has to say about the choices in the address. It stands until the next choice. */
export const notices = () => (said.address === location.hash ? said.lines : []);

/** Correct the address, with no step of Back and no drawing. */
export function amend(changes) {
  const lines = notices();
  const address = link(changes);
  if (address !== location.hash) history.replaceState(null, "", address);
  said = { address: location.hash, lines };
}

export function say(line, changes = {}) {
  amend(changes);
  said.lines = [...new Set([...said.lines, line])];
}

/** The fields as a pane has them: those of the second end in "2". */
export function suffixed(suffix, fields) {
  const renamed = Object.entries(fields).map(([name, value]) => [name + suffix, value]);
  return Object.fromEntries(renamed);
}

/** The changes that forget what was chosen within a pane's text. */
export const unchosen = (suffix) => suffixed(suffix, { word: null, token: null, position: null });

/** The changes that open a row, in the second pane too unless that keeps a row of its own. */
export const toRow = (row) => ({ row, ...unchosen(""), ...(!read().row2 && unchosen("2")) });

/** A link that opens a row in a pane, even if the search or a filter leaves it out. */
export function linkToRow(pane, row, chosen) {
  const opening = pane.suffix ? unchosen("2") : { ...toRow(row), anywhere: 1 };
  return link({ ...opening, ...pane.scoped({ row, ...chosen }) });
}

export const NO_SECOND = {
  ...suffixed("2", {
    row: null,
    model: null,
    column: null,
    layer: null,
    head: null,
    feature: null,
  }),
  ...unchosen("2"),
};
