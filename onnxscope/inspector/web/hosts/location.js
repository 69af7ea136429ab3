// Keeps the selection in the page's address, so that a reload or a link returns to it.

const KEY = "select";

/** The id or the address that the page's address names, or null. */
export function selectionInAddress() {
  return new URLSearchParams(location.hash.slice(1)).get(KEY);
}

/** @param {App} app */
export function selectFromAddress(app, id) {
  if (id === (app.selection?.id ?? null)) return;
  app.select(id);
  if (id && !app.selection) app.notices.show(`This model has no node, tensor or module ${id}.`);
}

/** @param {App} app */
export function followAddress(app) {
  window.addEventListener("hashchange", () => selectFromAddress(app, selectionInAddress()));
  app.on("selection", () => {
    const address = new URL(location.href);
    const query = app.selection ? new URLSearchParams({ [KEY]: app.selection.id }) : "";
    address.hash = String(query).replaceAll("%2F", "/");
    try {
      history.replaceState(null, "", address);
    } catch {
      // A sandboxed frame may not change its address, and Safari limits how often a page does.
    }
  });
}
