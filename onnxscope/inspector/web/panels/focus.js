// Keeps the keyboard with the inspector. In a notebook, a key that strays is a command: D twice
// deletes the cell.

const FOCUSABLE = ":is(input, select, textarea, button):enabled, summary, [tabindex]";
// JupyterLab takes keys such as `b` for itself, unless the focused element has this attribute.
const NO_SHORTCUTS = "data-lm-suppress-shortcuts";

const isSave = (event) => (event.ctrlKey || event.metaKey) && event.key?.toLowerCase() === "s";
const nameOf = (control) => control.getAttribute("aria-label") ?? control.textContent;
const isUsable = (control) =>
  control.isConnected && !control.disabled && control.getClientRects().length > 0;

/** @param {App} app */
export function keepFocus(app) {
  const { element } = app;
  /** @type {any} The control that has the focus, or had it until it was drawn again. */
  let held = null;
  const active = () => /** @type {Document} */ (element.getRootNode()).activeElement;
  const focus = (control) => control.focus({ preventScroll: true });
  const closing = new AbortController();
  app.on("close", () => closing.abort());
  const listen = (target, type, listener, capture = true) =>
    target.addEventListener(type, listener, { capture, signal: closing.signal });

  for (const type of ["pointerdown", "focusin"]) {
    listen(window, type, (event) => {
      if (!event.composedPath().includes(element)) held = null;
    });
  }
  listen(element, "focusin", ({ target }) => {
    held = target;
    target.setAttribute(NO_SHORTCUTS, "true");
  });
  listen(element, "focusout", ({ target }) => target.removeAttribute(NO_SHORTCUTS));
  // plotly cancels the mouse press that would have moved the focus.
  listen(element, "pointerdown", ({ target }) => {
    if (!element.contains(active()) || target.closest(".plot")) focus(target.closest(FOCUSABLE));
  });
  listen(window, "keydown", (event) => {
    if (!held || !isSave(event)) return;
    held.removeAttribute(NO_SHORTCUTS);
    setTimeout(() => held?.setAttribute(NO_SHORTCUTS, "true"));
  });
  // JupyterLab would cancel Enter, and with it a box's change, a form or a button's click.
  if (!app.host.ownsWindow)
    listen(element, "keydown", (e) => isSave(e) || e.stopPropagation(), false);

  const restore = () => {
    const now = active();
    if (!held || (now === held ? isUsable(held) : now && now !== document.body)) return;
    const twins = [...element.querySelectorAll(held.tagName)].filter(
      (other) => other.matches(FOCUSABLE) && nameOf(other) === nameOf(held) && isUsable(other),
    );
    focus(isUsable(held) ? held : twins.length === 1 ? twins[0] : element);
  };
  const changes = { subtree: true, childList: true, attributeFilter: ["hidden", "disabled"] };
  const observer = new MutationObserver(restore);
  observer.observe(element, changes);
  app.on("close", () => observer.disconnect());
}
