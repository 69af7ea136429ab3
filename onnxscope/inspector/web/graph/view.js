// The graph panel: it draws the scene, and turns clicks into selections.

import { h, iconButton, replace, svg } from "../dom.js";
import { ancestors, isTerminal } from "../model.js";
import { Drawing } from "./draw.js";
import { svgText } from "./export.js";
import { AliasLegend, labelOf, labelRoom, paintLabels } from "./labels.js";
import { Minimap } from "./minimap.js";
import { formatOf } from "./overlays.js";
import { openOverview } from "./overview.js";
import { paintLit, paintOverlays, paintRun, paintSelection } from "./paint.js";
import { Scene } from "./scene.js";
import { Viewport } from "./viewport.js";

const READABLE_SCALE = 0.7;
const MOST_MODULES_ON_A_PATH = 6;
const TOP_ROOM = 44;
const SIDE_ROOM = 12;
// What a notebook cell has before it is attached, when its size is not yet known.
const USUAL_ROOM = { width: 620, height: 620 };

export class GraphView {
  #stage = svg("g");
  #surface = svg(
    "svg",
    { class: "surface", role: "img", "aria-label": "The model's graph" },
    this.#stage,
  );
  #status = h("div.graph-status");
  #hint = h("div.wheel-hint", {}, "Ctrl + scroll to zoom, drag to pan");
  /** How to frame the view again if it is resized before the user moves it. */
  #framing = null;
  /** @type {Drawing | null} */
  #drawing = null;
  #aliases = new AliasLegend();
  #legend = null;
  /** @type {Item} The node that the lit path is about, until another is selected. */
  #focus;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.scene = new Scene(app.model, (tensors) => labelRoom(app, tensors));
    this.viewport = new Viewport(this.#surface, {
      onMove: () => this.#moved(),
      ownsWheel: () => app.host.ownsWindow || app.element.matches(":fullscreen"),
      onWheelPassed: () => this.#hint.animate({ opacity: [1, 1, 0] }, 1400),
    });
    this.minimap = new Minimap(this.viewport);
    const controls = h(
      "div.zoom-controls",
      {},
      iconButton("plus", "Zoom in (+)", () => this.viewport.zoomBy(1.25)),
      iconButton("minus", "Zoom out (-)", () => this.viewport.zoomBy(0.8)),
      iconButton("fit", "Fit (F)", () => this.fit()),
      iconButton("collapse", "Back to the overview (O)", () => this.openOverview()),
    );
    const parts = [
      this.#surface,
      this.#status,
      this.#aliases.element,
      this.#hint,
      controls,
      this.minimap.element,
    ];
    this.element = h("div.graph", { tabindex: 0 }, parts);
    this.#surface.addEventListener("click", (event) => this.#click(event));
    const observer = new ResizeObserver(() => this.#resized());
    observer.observe(this.element);
    app.on("close", () => observer.disconnect());
    app.on("state labels", () => this.#makeRoom());
    app.on("selection lit state overlays labels", () => app.emitSoon("paint"));
    app.on("selection", () => {
      this.#focus = app.selectedItem;
    });
    app.on("paint", () => this.#paint());
  }

  /** It is drawn when first asked for, so several changes in one turn draw once. */
  get drawing() {
    if (!this.#drawing) {
      this.#drawing = new Drawing(this.scene);
      this.#stage.replaceChildren(this.#drawing.element);
    }
    return this.#drawing;
  }

  openOverview() {
    const { scene } = this;
    for (const item of [...scene.open]) scene.setOpen(item, false);
    this.#measure();
    const { width, height } = this.viewport.width ? this.viewport : USUAL_ROOM;
    openOverview(scene, {
      width: width / READABLE_SCALE - 80,
      height: height / READABLE_SCALE - 80,
    });
    this.#changed();
    this.#frame(() => {
      // A graph too tall to be seen whole gains nothing from the smallest text.
      const { viewport } = this;
      const whole = this.#whole();
      const across = Math.min(READABLE_SCALE + 0.1, viewport.scaleToFit({ ...whole, height: 1 }));
      const least = READABLE_SCALE - 0.1;
      viewport.fit(
        whole,
        viewport.scaleToFit(whole) < least - 0.1 ? Math.max(least, across) : least,
      );
    });
  }

  fit() {
    this.#frame(() => this.viewport.fit(this.#whole()));
  }

  /**
   * Opens or closes a box, and keeps its top where it is on the screen.
   * @param {Item} item
   */
  toggle(item) {
    if (!item.children.length || !item.parent) return;
    const before = this.drawing.items.get(item);
    const opens = !before?.isOpen;
    this.scene.expose(item);
    this.scene.setOpen(item, opens);
    this.#changed();
    this.#holdStill(item, before);
    const after = this.drawing.items.get(item);
    const { viewport } = this;
    const fitting = viewport.scaleToFit({ width: after.width, height: 1 });
    const scale = Math.min(viewport.scale, Math.max(READABLE_SCALE - 0.15, fitting));
    const top = {
      x: (after.x + after.width / 2) * viewport.scale + viewport.x,
      y: after.y * viewport.scale + viewport.y,
    };
    viewport.zoomBy(scale / viewport.scale, top);
    this.#include(after);
  }

  showShapeArithmetic(isShown) {
    this.#changeInPlace(() => this.scene.hideShapeArithmetic(!isShown));
  }

  showQuantizers(isShown) {
    this.#changeInPlace(() => this.scene.foldQuantizers(!isShown));
  }

  #changeInPlace(change) {
    const anchor = this.#anchor();
    const before = this.drawing.items.get(anchor);
    change();
    this.#changed();
    this.#holdStill(anchor, before);
  }

  /**
   * Opens all around an item, and brings it into view.
   * @param {Item} item
   */
  reveal(item) {
    if (!item.parent) return this.fit();
    const wasDrawn = this.#drawing?.items.has(item);
    if (wasDrawn && this.viewport.width && this.viewport.scale >= READABLE_SCALE - 0.05) {
      return this.#include(this.drawing.items.get(item));
    }
    this.scene.expose(item);
    if (!wasDrawn) this.#changed();
    return this.#frame(() => this.#frameAround([item], item));
  }

  /** Shows `focus`, and as much of a path to it as can be read. */
  revealPath(items, focus) {
    this.#focus = focus;
    this.scene.pin(items);
    const isShort = new Set(items.map((item) => item.parent)).size <= MOST_MODULES_ON_A_PATH;
    for (const item of isShort ? [...items, focus] : [items[0], focus]) this.scene.expose(item);
    this.#changed();
    this.#frame(() => this.#frameAround(items, focus));
  }

  exportSvg() {
    this.drawing.fill();
    this.#paint();
    const text = svgText(this.drawing, getComputedStyle(this.element).backgroundColor);
    this.app.download(`${this.app.model.name.replace(/\.onnx$/, "")}.svg`, text, "image/svg+xml");
  }

  /**
   * The drawn item that stands for one which may be inside a closed box.
   * @param {Item} item
   */
  drawnAs(item) {
    return [...ancestors(item), item].findLast((holder) => this.drawing.items.has(holder));
  }

  /** Frames the most that can be read: the whole graph, the focus's module, the path, or the focus. */
  #frameAround(items, focus) {
    const { viewport } = this;
    const whole = this.#whole();
    const around = (some) =>
      union(some.map((item) => this.drawing.items.get(this.drawnAs(item)) ?? whole));
    const wide = [whole, around([...items, focus, focus.parent])];
    const fitting = wide.find((box) => viewport.scaleToFit(box) >= READABLE_SCALE + 0.05);
    const path = around([...items, focus]);
    if (fitting) viewport.fit(fitting);
    else if (viewport.scaleToFit(path) >= READABLE_SCALE - 0.1 || items.length < 2)
      viewport.fit(path, READABLE_SCALE - 0.1, 0.9);
    else {
      const box = around([focus]);
      viewport.centerOn(box.x + box.width / 2, box.y - viewport.height / 6, 0.85);
    }
    // Waste no room above the graph's top, or beside it while its other side is cut off.
    const left = viewport.x - SIDE_ROOM;
    const right = viewport.width - viewport.x - whole.width * viewport.scale - SIDE_ROOM;
    if (left * right < 0)
      viewport.panBy(Math.sign(right) * Math.min(Math.abs(left), Math.abs(right)), 0);
    const overflows = viewport.y + whole.height * viewport.scale > viewport.height;
    if (viewport.y > TOP_ROOM && overflows) viewport.panBy(0, TOP_ROOM - viewport.y);
  }

  /** A box wider than the view is centered, where `include` would show its empty left side. */
  #include(box) {
    const width = Math.min(box.width, this.viewport.visible.width - 110 / this.viewport.scale);
    this.viewport.include({ ...box, x: box.x + (box.width - width) / 2, width });
  }

  #whole() {
    return { x: 0, y: 0, width: this.drawing.width, height: this.drawing.height };
  }

  /** The node nearest the middle of the view, among those that cannot be hidden. */
  #anchor() {
    const seen = this.viewport.visible;
    const distance = ([, box]) =>
      Math.hypot(box.x - seen.x - seen.width / 2, box.y - seen.y - seen.height / 2);
    const steady = [...this.drawing.items].filter(
      ([item, box]) => !item.isShapeArithmetic && !item.fold && !box.isOpen,
    );
    return steady.sort((a, b) => distance(a) - distance(b))[0]?.[0];
  }

  /** @param {Item} item */
  #holdStill(item, before) {
    const after = this.drawing.items.get(item);
    if (!before || !after) return;
    const dx = before.x + before.width / 2 - after.x - after.width / 2;
    this.viewport.panBy(dx * this.viewport.scale, (before.y - after.y) * this.viewport.scale);
  }

  /** Lays out again if a label has outgrown its room, and keeps the view on what it showed. */
  #makeRoom() {
    const { scene } = this;
    scene.layouts.clear();
    const isCramped = ({ tensors, reserved }) => scene.labelRoom(tensors) > reserved;
    if (!this.#drawing?.labelPlaces.some(isCramped)) return;
    const framing = this.#framing;
    const anchor = this.#anchor();
    const before = this.drawing.items.get(anchor);
    this.#changed();
    if (framing) this.#frame(framing);
    else this.#holdStill(anchor, before);
  }

  /** What is in view, and this share of its size on every side. */
  #nearby(share) {
    const { x, y, width, height } = this.viewport.visible;
    const grown = { width: width * (1 + 2 * share), height: height * (1 + 2 * share) };
    return { x: x - width * share, y: y - height * share, ...grown };
  }

  #changed() {
    this.#drawing = null;
    this.app.emitSoon("scene");
    this.app.emitSoon("paint");
  }

  #frame(framing) {
    if (this.viewport.width) framing();
    this.#framing = framing;
  }

  #measure() {
    Object.assign(this.viewport, {
      width: this.element.clientWidth,
      height: this.element.clientHeight,
    });
  }

  #resized() {
    const { width } = this.viewport;
    if (!this.element.clientWidth) return; // A hidden tab, or a cell scrolled far away.
    this.#measure();
    // Opening the drawer changes only the height, and must not rescale the graph.
    if (this.#framing && width !== this.viewport.width) return this.#frame(this.#framing);
    this.viewport.panBy((this.viewport.width - width) / 2, 0);
    const kept = this.drawing.items.get(this.app.lit ? this.#focus : this.app.selectedItem);
    return kept && !kept.isOpen && this.#include(kept);
  }

  #moved() {
    const { x, y, scale } = this.viewport;
    this.#framing = null;
    this.#stage.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.minimap.follow();
    if (this.#drawing?.lacks(this.#nearby(0.05))) this.app.emitSoon("paint");
    else if (this.#drawing) this.#aliases.follow(this.#drawing, this.viewport.visible);
  }

  #paint() {
    const { app, drawing } = this;
    // A new drawing must show at once. A pan is likely to go on, so it draws further ahead.
    drawing.fill(this.#nearby(drawing.wires.length ? 0.3 : 0.06));
    for (const paint of [paintRun, paintLit, paintSelection, paintLabels]) paint(app, drawing);
    this.#legend = paintOverlays(app, drawing);
    this.minimap.draw(drawing);
    this.#aliases.follow(drawing, this.viewport.visible);
    const clear = iconButton("close", "Clear (Esc)", () => app.light(null));
    const lit =
      app.lit?.label &&
      h("div.chip", { "data-tone": app.lit.tone }, h("span", {}, app.lit.label), clear);
    replace(this.#status, lit, legend(this.#legend));
  }

  #click(event) {
    if (this.viewport.wasDragged) return;
    const { app, drawing } = this;
    let element = event.target;
    while (element && !drawing.targets.has(element)) element = element.parentNode;
    const target = element && drawing.targets.get(element);
    const isToggle = event.target.closest(".toggle");
    if (isToggle || (event.detail === 2 && target?.children?.length)) {
      // The second click of a double click on the toggle would land on something else.
      if (!isToggle || event.detail < 2) this.toggle(target);
      return;
    }
    if (event.detail > 1) {
      const tensor =
        target?.children && !isTerminal(target) ? target.writes[0] : app.selection?.tensor;
      if (tensor && target) app.valuePanel.show(tensor.id);
      return;
    }
    app.select(target, { reveal: false });
    if (element?.matches("text.edge-label")) app.attempt(() => labelOf(app, [target]).onClick?.());
  }
}

function legend(scale) {
  if (scale?.high === undefined) return null;
  const format = formatOf(scale.overlay);
  return h("div.chip.legend-chip", {}, format(scale.low), h("span.ramp"), format(scale.high));
}

function union(boxes) {
  const [x, y] = ["x", "y"].map((side) => Math.min(...boxes.map((box) => box[side])));
  const width = Math.max(...boxes.map((box) => box.x + box.width)) - x;
  return { x, y, width, height: Math.max(...boxes.map((box) => box.y + box.height)) - y };
}
