// The whole graph in small, with the part in view. It shows only while some of it is out of view.

import { replace, svg } from "../dom.js";

const LARGEST = { width: 104, height: 128 };
const NARROWEST = 44;

export class Minimap {
  #shapes = svg("g");
  #window = svg("rect", { class: "window" });
  #size = { width: 1, height: 1 };
  element = svg(
    "svg",
    { class: "minimap", preserveAspectRatio: "none" },
    this.#shapes,
    this.#window,
  );

  constructor(viewport) {
    this.viewport = viewport;
    const jump = (event) => {
      if (!event.buttons) return;
      this.element.setPointerCapture(event.pointerId);
      const { left, top, width, height } = this.element.getBoundingClientRect();
      const x = ((event.clientX - left) / width) * this.#size.width;
      viewport.centerOn(x, ((event.clientY - top) / height) * this.#size.height);
    };
    this.element.addEventListener("pointerdown", jump);
    this.element.addEventListener("pointermove", jump);
  }

  /** @param {Drawing} drawing */
  draw(drawing) {
    const { width, height } = drawing;
    const scale = Math.min(LARGEST.width / width, LARGEST.height / height);
    this.#size = { width, height };
    this.element.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.element.style.width = `${Math.max(NARROWEST, width * scale)}px`;
    this.element.style.height = `${Math.max(NARROWEST, height * scale)}px`;
    const shapes = [...drawing.items.values()].map(({ element, x, y, width, height, isOpen }) => {
      const state = ["is-selected", "is-lit"].find((name) => element.classList.contains(name));
      const look = isOpen ? "box" : element.dataset.tone === "error" ? "failed" : state;
      return svg("rect", { x, y, width, height, class: look });
    });
    replace(this.#shapes, shapes);
    this.follow();
  }

  follow() {
    const seen = this.viewport.visible;
    const { width, height } = this.#size;
    const [x, y] = [Math.max(0, seen.x), Math.max(0, seen.y)];
    const shown = {
      width: Math.max(0, Math.min(width, seen.x + seen.width) - x),
      height: Math.max(0, Math.min(height, seen.y + seen.height) - y),
    };
    for (const [name, value] of Object.entries({ x, y, ...shown }))
      this.#window.setAttribute(name, value);
    const seesAll = shown.width > width - 30 && shown.height > height - 30;
    this.element.style.display = seesAll ? "none" : "";
  }
}
