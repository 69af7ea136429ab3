// Pan and zoom. A point of the graph is on the screen at `point * scale + (x, y)`.

const SCALES = { least: 0.02, most: 3 };
const MARGIN = 28;
const CLEAR_OF_CONTROLS = 52;
const DRAG_THRESHOLD = 4;

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  width = 0;
  height = 0;
  wasDragged = false;
  #pointers = new Map();

  /** `ownsWheel()` is false in a notebook, where the plain wheel must scroll the page. */
  constructor(surface, { onMove, ownsWheel, onWheelPassed }) {
    this.surface = surface;
    this.onMove = onMove;
    surface.addEventListener("pointerdown", (event) => this.#press(event));
    surface.addEventListener("pointermove", (event) => this.#drag(event));
    for (const name of ["pointerup", "pointercancel", "pointerleave"]) {
      surface.addEventListener(name, (event) => this.#pointers.delete(event.pointerId));
    }
    const wheel = (event) => {
      const zooms = event.ctrlKey || event.metaKey;
      if (!zooms && !ownsWheel()) return onWheelPassed();
      event.preventDefault();
      const unit = event.deltaMode ? 16 : 1;
      if (!zooms) return this.panBy(-event.deltaX * unit, -event.deltaY * unit);
      const amount = Math.max(-30, Math.min(30, event.deltaY * unit));
      return this.zoomBy(Math.exp(-amount / 130), this.#local(event));
    };
    surface.addEventListener("wheel", wheel, { passive: false });
  }

  moveTo(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale });
    this.onMove();
  }

  panBy(dx, dy) {
    this.moveTo(this.x + dx, this.y + dy);
  }

  zoomBy(factor, about = { x: this.width / 2, y: this.height / 2 }) {
    const scale = Math.min(SCALES.most, Math.max(SCALES.least, this.scale * factor));
    const ratio = scale / this.scale;
    this.moveTo(about.x - (about.x - this.x) * ratio, about.y - (about.y - this.y) * ratio, scale);
  }

  centerOn(x, y, scale = this.scale) {
    this.moveTo(this.width / 2 - x * scale, this.height / 2 - y * scale, scale);
  }

  scaleToFit({ width, height }) {
    const fitting = Math.min(
      (this.width - 2 * MARGIN) / width,
      (this.height - 2 * MARGIN) / height,
    );
    return Math.max(SCALES.least, fitting);
  }

  /** Centers a rectangle, at a scale within the bounds. One that is then too tall shows its top. */
  fit(box, least = 0, most = 1) {
    const scale = Math.min(most, Math.max(least, this.scaleToFit(box)));
    const top = Math.max(MARGIN, (this.height - box.height * scale) / 2);
    this.moveTo(this.width / 2 - (box.x + box.width / 2) * scale, top - box.y * scale, scale);
  }

  /** Pans as little as will bring a rectangle into view. */
  include(box) {
    const shift = (start, length, room) => {
      return Math.max(
        CLEAR_OF_CONTROLS - start,
        Math.min(0, room - CLEAR_OF_CONTROLS - start - length),
      );
    };
    const { scale } = this;
    const dx = shift(box.x * scale + this.x, box.width * scale, this.width);
    this.panBy(dx, shift(box.y * scale + this.y, box.height * scale, this.height));
  }

  /** The part of the graph that is in view. */
  get visible() {
    const { x, y, scale } = this;
    return { x: -x / scale, y: -y / scale, width: this.width / scale, height: this.height / scale };
  }

  #local(event) {
    const { left, top } = this.surface.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  #press(event) {
    if (event.button > 1) return;
    this.wasDragged = false;
    this.#pointers.set(event.pointerId, this.#local(event));
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = this.#local(event);
    const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
    if (!this.wasDragged && distance(now, before) < DRAG_THRESHOLD) return;
    this.wasDragged = true;
    this.surface.setPointerCapture(event.pointerId);
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other) this.zoomBy(distance(now, other) / (distance(before, other) || 1), other);
    else this.panBy(now.x - before.x, now.y - before.y);
    this.#pointers.set(event.pointerId, now);
  }
}
