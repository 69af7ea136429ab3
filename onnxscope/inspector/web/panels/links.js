// Names that select what they name.

import { h, nameText } from "../dom.js";

/**
 * A link to a node or module by id, a tensor by address, or an item or tensor itself.
 * @param {App} app
 */
export function link(app, target, { text = target.id ?? target, at = "" } = {}) {
  const onclick = (event) => {
    event.stopPropagation();
    app.select(target, { at });
  };
  return h("button.link", { onclick }, nameText(text));
}
