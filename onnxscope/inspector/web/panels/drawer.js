// The wide panel along the bottom, for values and for features' plots. It shows one at a time.

import { h, iconButton, replace } from "../dom.js";

const LEAST_HEIGHT = 140;

export class Drawer {
  #content = h("div.drawer-content");
  #onClose = null;
  /** The `id` of what it shows, or null while it is closed. */
  id = null;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    const grip = h("div.grip", {
      title: "Drag to resize",
      onpointermove: (event) => this.#resize(event),
    });
    grip.addEventListener("pointerdown", (event) => grip.setPointerCapture(event.pointerId));
    const close = iconButton("close", "Close the panel", () => this.close());
    this.element = h("div.drawer", { hidden: true }, grip, this.#content, close);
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
    this.app.graph.element.focus({ preventScroll: true });
  }

  #resize(event) {
    if (!event.target.hasPointerCapture(event.pointerId)) return;
    const { bottom, height } = this.app.element.getBoundingClientRect();
    const wanted = Math.min(height - LEAST_HEIGHT, Math.max(LEAST_HEIGHT, bottom - event.clientY));
    this.app.element.style.setProperty("--drawer", `${wanted}px`);
  }
}
