// Errors and progress, shown over the inspector.

import { h, iconButton } from "../dom.js";

const MOST_SHOWN = 3;
const BRIEF_MS = 4000;

export class Notices {
  element = h("div.notices", { role: "status" });
  #shown = new Map();

  /** A "plain" notice goes by itself. An "error" stays until closed, and "busy" until hidden. */
  show(text, { tone = "plain", key = text } = {}) {
    this.hide(key);
    if (this.#shown.size >= MOST_SHOWN) this.hide(this.#shown.keys().next().value);
    const close = iconButton("close", "Dismiss", () => this.hide(key));
    const notice = h("div.notice", { "data-tone": tone }, h("span", {}, text), close);
    this.#shown.set(key, notice);
    this.element.append(notice);
    if (tone === "plain")
      setTimeout(() => this.#shown.get(key) === notice && this.hide(key), BRIEF_MS);
  }

  hide(key) {
    this.#shown.get(key)?.remove();
    this.#shown.delete(key);
  }

  /** Shows a notice for as long as a promise is pending. */
  async during(text, promise) {
    this.show(text, { tone: "busy" });
    try {
      return await promise;
    } finally {
      this.hide(text);
    }
  }
}
