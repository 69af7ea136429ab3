// The wide panel along the bottom, for values and for features' plots. It shows one at a time.

import { h, iconButton, replace } from "../dom.js";

const LEAST_HEIGHT = 140;
const KEY_STEPS = { ArrowUp: 40, ArrowDown: -40 };
const MAXIMIZE = "M4 8l4-4l4 4M4 12.5l4-4l4 4";

export class Drawer {
  #content = h("div.drawer-content");
  #maximizer = iconButton(MAXIMIZE, "Maximize the panel", () => this.#maximize(!this.#isMaximized));
  #isMaximized = false;
  #onClose = null;
  /** The `id` of what it shows, or null while it is closed. */
  id = null;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    const grip = h("div.grip", {
      role: "separator",
      tabindex: 0,
      "aria-label": "Resize the panel",
      title: "Drag to resize",
      onpointerdown: (event) => grip.setPointerCapture(event.pointerId),
      onpointermove: (event) =>
        grip.hasPointerCapture(event.pointerId) &&
        this.#resize(app.element.getBoundingClientRect().bottom - event.clientY),
      onkeydown: (event) => {
        if (!Object.hasOwn(KEY_STEPS, event.key)) return;
        event.preventDefault();
        event.stopPropagation();
        this.#resize(this.element.offsetHeight + KEY_STEPS[event.key]);
      },
    });
    const close = iconButton("close", "Close the panel", () => this.close());
    const buttons = h("div.drawer-buttons", {}, this.#maximizer, close);
    this.element = h("div.drawer", { hidden: true }, grip, this.#content, buttons);
    this.#maximize(false);
    app.on("close", () => this.#onClose?.());
  }

  /** @param {{id: string, content: Element, onClose?: () => void}} panel */
  show({ id, content, onClose }) {
    if (this.id === id && this.#content.contains(content)) return;
    this.#onClose?.();
    this.id = id;
    this.#onClose = onClose;
    replace(this.#content, content);
    this.element.hidden = false;
  }

  close() {
    this.#onClose?.();
    this.id = this.#onClose = null;
    this.element.hidden = true;
    this.#maximize(false);
    this.app.graph.element.focus({ preventScroll: true });
  }

  #maximize(isMaximized) {
    this.#isMaximized = isMaximized;
    this.element.classList.toggle("is-maximized", isMaximized);
    this.#maximizer.setAttribute("aria-pressed", String(isMaximized));
  }

  #resize(wanted) {
    const most = this.app.element.clientHeight - LEAST_HEIGHT;
    const height = Math.min(most, Math.max(LEAST_HEIGHT, wanted));
    this.app.element.style.setProperty("--drawer", `${height}px`);
  }
}
