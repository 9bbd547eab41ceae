// The chosen feature in the address, as in "neurons:3:1204". It names its site and layer, since
// the same dimension anywhere else is another feature.

/** The pane's chosen dimension, or null. */
export function dimensionOf({ feature, site, layer }) {
  const place = `${site}:${layer}:`;
  return feature?.startsWith(place) ? Number(feature.slice(place.length)) : null;
}

/** The changes that choose a dimension. "" chooses none. */
export function toDimension(pane, dimension) {
  const { site, layer } = pane;
  const feature = dimension === "" ? null : `${site}:${layer}:${dimension}`;
  // With the site and the layer, whose defaults can change before a bookmark is opened.
  const place = pane.suffix ? { site } : { site, layer };
  return { ...place, ...pane.scopedInModel({ feature }) };
}
