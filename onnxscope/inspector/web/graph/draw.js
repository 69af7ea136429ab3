// Turns layouts into SVG. paint.js adds what changes without moving anything.

import { svg } from "../dom.js";
import { count, shortName } from "../format.js";
import { isTerminal } from "../model.js";
import { HEADER, ROW } from "./cards.js";
import { familyOf, familyShares } from "./families.js";
import { mainTensor } from "./labels.js";
import { layoutOf } from "./layout.js";
import { drawMark, markOn } from "./marks.js";
import { FONTS, fitted, textWidth } from "./text.js";

const RADIUS = 6;
// Up to this many items cost less than a frame or two, and then panning never has to draw.
const MOST_DRAWN_AT_ONCE = 48;

/**
 * The drawing of a scene: its `element`, and its parts, with positions in the whole graph. Every
 * item has its place at once, but elements are made by `fill`, as they come near the view.
 */
export class Drawing {
  /** @type {Map<Item, {element: any, x: number, y: number, width: number, height: number, isOpen: boolean}>} */
  items = new Map();
  wires = [];
  labels = [];
  operands = [];
  /** The marks and the rows that stand for folded quantizers. */
  folds = [];
  /** What a click on an element selects. */
  targets = new WeakMap();
  /** The place of every label, drawn or not. */
  labelPlaces = [];
  #waiting = [];

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    const layout = layoutOf(scene.model.root, scene);
    this.width = layout.width;
    this.height = layout.height;
    this.element = svg("g", {}, this.#level(layout, 0, 0));
  }

  /** Draws what touches an area; or everything, without one or if there is little. */
  fill(area = undefined) {
    const isDue = ({ place }) =>
      !area || this.items.size <= MOST_DRAWN_AT_ONCE || meet(place, area);
    const due = this.#waiting.filter(isDue);
    this.#waiting = this.#waiting.filter((part) => !isDue(part));
    for (const { layer, draw } of due) layer.append(draw());
  }

  /** Whether something in this area has yet to be drawn. */
  lacks(area) {
    return this.#waiting.some(({ place }) => meet(place, area));
  }

  #level(layout, left, top) {
    const [wires, units, marks] = [svg("g"), svg("g"), svg("g")];
    const later = (layer, [x, y, width, height], draw) => {
      const place = { x: left + x, y: top + y, width, height };
      this.#waiting.push({ layer, place, draw: () => draw(place) });
    };
    const marked = new Set();
    for (const wire of layout.wires) {
      const [x, y] = [Math.min(...wire.xs), wire.from.y];
      later(wires, [x, y, Math.max(...wire.xs) - x, wire.to.y - y], () => this.#wire(wire));
      const mark = markOn(wire, this.scene);
      const key = mark && `${mark.x} ${mark.y}`;
      if (!mark || marked.has(key)) continue;
      marked.add(key);
      later(marks, [mark.x, mark.y, 0, 0], () => this.#mark(mark));
    }
    for (const unit of layout.units) {
      const draw = this.#unit(unit, left, top);
      if (unit.inside) units.append(draw());
      else later(units, [unit.x - unit.width / 2, unit.y, unit.width, unit.height], draw);
    }
    for (const stub of layout.stubs)
      later(marks, [stub.x, stub.y, stub.room, 0], () => this.#stub(stub));
    for (const label of layout.labels) {
      this.labelPlaces.push(label);
      later(marks, [label.x, label.y, label.room, 0], (place) => this.#label(label, place));
    }
    return [wires, units, marks];
  }

  #wire({ from, to, tensors, xs, path }) {
    const endsAtNode = to.item && !to.inside?.ports.has(tensors[0]);
    const element = svg(
      "g",
      { class: "wire" },
      svg("title", {}, tensors.map((tensor) => tensor.id).join("\n")),
      svg("path", { class: "reach", d: path }),
      svg("path", { class: "line", d: path }),
      endsAtNode && svg("path", { class: "arrow", d: `M${xs.at(-1)} ${to.y}l-3.2-6h6.4z` }),
    );
    this.wires.push({ element, tensors, from: from.item, to: to.item });
    this.targets.set(element, mainTensor(tensors));
    return element;
  }

  #stub({ x, y, edge, room, tensors, to }) {
    const text =
      tensors.length > 1
        ? count(tensors.length, to ? "input" : "output")
        : shortName(tensors[0].id);
    const element = svg(
      "g",
      { class: "wire stub" },
      svg("title", {}, tensors.map((tensor) => tensor.id).join("\n")),
      svg("path", { class: "line", d: `M${x} ${y}V${edge}` }),
      svg("circle", { cx: x, cy: y, r: 3 }),
      svg(
        "text",
        { class: "edge-label", x: x + 7, y: y + 3.5 },
        fitted(text, FONTS.small, Math.min(room, 150)),
      ),
    );
    this.wires.push({ element, tensors, to });
    this.targets.set(element, tensors[0]);
    return element;
  }

  #mark(mark) {
    const element = drawMark(mark);
    this.folds.push({ element, item: mark.item });
    this.targets.set(element, mark.item);
    return element;
  }

  #label(label, place) {
    const element = svg("text", { class: "edge-label", x: label.x, y: label.y });
    this.labels.push({ ...label, place, element });
    this.targets.set(element, mainTensor(label.tensors));
    return element;
  }

  /** Notes where a unit is, and returns a function that draws it. */
  #unit(unit, left, top) {
    const { item, card, inside, width, height, y } = unit;
    const x = unit.x - width / 2;
    const form = isTerminal(item)
      ? "terminal"
      : inside
        ? "opened"
        : item.children.length
          ? "closed"
          : "op";
    const element = svg("g", {
      class: `item ${form} kind-${item.kind}`,
      transform: `translate(${x} ${y})`,
      "data-id": item.id,
      "data-family": item.op && familyOf(item.op),
    });
    this.items.set(item, {
      element,
      x: left + x,
      y: top + y,
      width,
      height,
      isOpen: Boolean(inside),
    });
    this.targets.set(element, item);
    const parts = {
      terminal: () => terminal(card),
      op: () => this.#op(card),
      closed: () => this.#closed(item, card),
      opened: () => [
        svg("rect", { class: "body", width, height, rx: 10 }),
        svg("rect", { class: "outline", width, height, rx: 10 }),
        this.#level(inside, left + x, top + y),
        svg("g", { class: "heading" }, toggle(8, true), heading(card, 30)),
      ],
    }[form];
    // The title goes on the parts, since one on an open box would also cover all inside it.
    return () => {
      element.prepend(svg("g", { class: "parts" }, !inside && svg("title", {}, item.id), parts()));
      return element;
    };
  }

  #op(card) {
    const { width, height, rows } = card;
    const r = RADIUS;
    const band = `M0 ${HEADER}V${r}q0-${r} ${r}-${r}H${width - r}q${r} 0 ${r} ${r}V${HEADER}z`;
    return [
      svg("rect", { class: rows.length ? "body" : "band", width, height, rx: r }),
      rows.length > 0 && svg("path", { class: "band", d: band }),
      svg("rect", { class: "outline", width, height, rx: r }),
      card.note ? heading(card, 10) : centered(card),
      rows.map(({ role, text, tensor, folded }, at) => {
        const y = HEADER + 3 + at * ROW;
        const element = svg(
          "g",
          { class: `operand operand-${tensor?.kind}` },
          tensor && svg("title", {}, tensor.id),
          svg("rect", { x: 3, y, width: width - 6, height: ROW, rx: 3 }),
          svg("text", { class: "role", x: 10, y: y + 11.5 }, role),
          svg("text", { class: "value", x: width - 10, y: y + 11.5 }, text),
        );
        if (folded) this.folds.push({ element, item: folded });
        if (tensor) this.operands.push({ element, tensor });
        if (tensor) this.targets.set(element, tensor);
        return element;
      }),
    ];
  }

  /** @param {Item} item */
  #closed(item, card) {
    const { width, height } = card;
    const sheet = (inset) =>
      svg("rect", {
        class: "sheet",
        x: inset,
        width: width - 2 * inset,
        height: height + inset / 2,
        rx: 8,
      });
    item.shares ??= familyShares(this.scene.model, item);
    let x = 12;
    const shares = item.shares.map(([family, share]) => {
      const length = share * (width - 24);
      x += length;
      const place = {
        x: x - length,
        y: height - 9,
        width: Math.max(1, length - 1.5),
        height: 3,
        rx: 1.5,
      };
      return svg("rect", { class: "share", "data-family": family, ...place });
    });
    return [
      item.kind === "repeat" && [sheet(12), sheet(6)],
      svg("rect", { class: "band", width, height, rx: 8 }),
      svg("rect", { class: "outline", width, height, rx: 8 }),
      heading(card, 12, 19),
      svg("text", { class: "caption", x: 12, y: 35 }, card.caption),
      shares,
      toggle(width - 24, false),
    ];
  }
}

function meet(a, b) {
  return (
    a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height
  );
}

function terminal(card) {
  const box = { width: card.width, height: card.height, rx: card.height / 2 };
  return [
    svg("rect", { class: "band", ...box }),
    svg("rect", { class: "outline", ...box }),
    centered(card),
  ];
}

function centered({ title, width }) {
  return svg("text", { class: "title", x: width / 2, y: 17.5, "text-anchor": "middle" }, title);
}

function heading({ title, note }, x, y = 17.5) {
  const after = x + textWidth(title, FONTS.title) + 7;
  return [
    svg("text", { class: "title", x, y }, title),
    note && svg("text", { class: "note", x: after, y }, note),
  ];
}

function toggle(x, isOpen) {
  return svg(
    "g",
    { class: "toggle", transform: `translate(${x} ${isOpen ? 5 : 7})` },
    svg("title", {}, isOpen ? "Collapse" : "Expand"),
    svg("rect", { width: 16, height: 16, rx: 4 }),
    svg("path", { d: isOpen ? "M4.5 8h7" : "M4.5 8h7M8 4.5v7" }),
  );
}
