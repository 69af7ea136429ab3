// Lays out one open box. An open box inside it counts as one large node, with ports on its border.
// Nodes stand in rows, and edges bend only in the gaps between rows, so none crosses a node.

import { cardOf, HEADER } from "./cards.js";
import { placeColumns } from "./columns.js";
import { LABEL_INSET, measureExits, placeExits, wiresOf } from "./exits.js";
import { rank } from "./ranking.js";
import { straighten } from "./straighten.js";

const PADDING = 20;
const NARROWEST_BOX = 250;
const GAP = { least: 36, most: 84 };
const STUB_ROOM = 55;
// An edge runs straight past its label, and only then bends.
const LABEL_HEIGHT = 15;
const STUB_LENGTH = 17;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/**
 * Positions are relative to the box's top left corner.
 * @param {Scene} scene
 */
export function layoutOf(box, scene) {
  if (!scene.layouts.has(box)) scene.layouts.set(box, compute(box, scene));
  return scene.layouts.get(box);
}

/** @param {Scene} scene */
function compute(box, scene) {
  const level = scene.level(box);
  rank(level);
  const links = level.links.filter((link) => !link.isStub);
  const linked = new Set(links.flatMap(({ from, to }) => [from, to]));
  const vertices = level.vertices.filter((vertex) => vertex.item || linked.has(vertex));

  for (const vertex of vertices) {
    if (vertex.item) {
      vertex.card = cardOf(vertex.item, scene);
      vertex.inside = scene.open.has(vertex.item) ? layoutOf(vertex.item, scene) : undefined;
    }
    const { width, height } = vertex.inside ?? vertex.card ?? { width: 24, height: 0 };
    Object.assign(vertex, { width, height, closedWidth: vertex.card?.width ?? width });
  }
  const unrouted = wiresOf(links);
  measureExits(vertices, unrouted, scene);
  placeColumns(vertices, links);
  placeExits(vertices, scene);
  straighten(vertices, links);
  const headingWidth = box.parent ? cardOf(box, scene).headerWidth + 44 : 0;
  const stubRoom = links.length < level.links.length ? STUB_ROOM : 0;
  const width = center(vertices, links, headingWidth) + stubRoom;
  const wires = unrouted.map(routed);
  const rows = stackRows(vertices, wires, box.parent ? HEADER : 0, stubRoom ? STUB_LENGTH / 2 : 0);
  const endsInPorts = vertices.some((vertex) => vertex.port === "out");
  const height = (rows.at(-1)?.bottom ?? HEADER) + (endsInPorts ? 0 : PADDING);
  const ports = vertices.filter((vertex) => vertex.port);
  const stubs = stubsOf(level.links, rows, width);
  return {
    width,
    height,
    units: vertices.filter((vertex) => vertex.item),
    ports: new Map(ports.map((port) => [port.tensor, port])),
    wires: wires.map((wire) => ({ ...wire, path: pathOf(wire, rows) })),
    labels: labelsOf(vertices),
    stubs,
  };
}

/** Centers the contents in the box, with the ports clear of its heading. Returns its width. */
function center(vertices, links, headingWidth) {
  // A label may reach into the padding, and a port's label is outside the box.
  const sides = vertices.flatMap(({ x, width, reach, item }) => [
    x - width / 2,
    x + Math.max(width / 2, item ? reach - PADDING : 0),
  ]);
  const extent = [...sides, ...links.flatMap((link) => link.lanes)];
  const [left, right] = extent.length ? [Math.min(...extent), Math.max(...extent)] : [0, 0];
  const margin = Math.max(PADDING, (NARROWEST_BOX - right + left) / 2);
  const entries = vertices.filter((vertex) => vertex.port === "in");
  const shift = Math.max(margin - left, ...entries.map((port) => headingWidth - port.x));
  for (const vertex of vertices) vertex.x += shift;
  for (const link of links) link.lanes = link.lanes.map((x) => x + shift);
  return Math.max(right + shift + margin, headingWidth);
}

/** A wire with `xs`: where it starts, passes each row, and ends. */
function routed({ from, to, link: { lanes }, tensors }) {
  const start = from.x + from.exits.get(tensors[0]).offset;
  const port = to.inside?.ports.get(tensors[0]);
  // An edge leans toward where it comes from, so that one straight above stays straight.
  const reach = to.item ? to.width / 2 - 14 : 0;
  const lean = clamp(((lanes.at(-1) ?? start) - to.x) / (to.inside ? 1 : 4), -reach, reach);
  const end = to.x + (port ? port.x - to.width / 2 : lean);
  return { from, to, tensors, xs: [start, ...lanes, end] };
}

/** Sets each vertex's `y`, its top. A gap is taller where edges travel far across it. */
function stackRows(vertices, wires, top, extraGap) {
  const length = Math.max(-1, ...vertices.map((vertex) => vertex.rank)) + 1;
  const rows = Array.from({ length }, () => ({
    top: 0,
    bottom: 0,
    bend: 0,
    height: 0,
    travel: 0,
    xs: [],
    vertices: [],
  }));
  for (const vertex of vertices) {
    const row = rows[vertex.rank];
    row.vertices.push(vertex);
    row.height = Math.max(row.height, vertex.height);
  }
  for (const { from, xs } of wires) {
    for (let step = 0; step < xs.length - 1; step++) {
      const row = rows[from.rank + step];
      row.travel = Math.max(row.travel, Math.abs(xs[step + 1] - xs[step]));
      row.xs.push(xs[step]);
    }
  }
  const startsWithPorts = vertices.some((vertex) => vertex.port === "in");
  let y = top + (startsWithPorts ? -22 : 10);
  for (const row of rows) {
    Object.assign(row, { top: y, bottom: y + row.height });
    row.bend = row.bottom + (row.vertices.some((vertex) => vertex.item) ? LABEL_HEIGHT : 2);
    const toBend = row.travel > 24 ? row.bend - row.bottom - 3 : 0;
    y =
      row.bottom +
      extraGap +
      toBend +
      clamp(GAP.least + (row.travel - 80) / 9, GAP.least, GAP.most);
  }
  for (const vertex of vertices) vertex.y = rows[vertex.rank].top;
  return rows;
}

function pathOf({ from, xs }, rows) {
  let path = `M${xs[0]} ${from.port ? 0 : from.y + from.height}`;
  for (let step = 1; step < xs.length; step++) {
    if (step < xs.length - 1 && Math.abs(xs[step] - xs[step - 1]) < 0.01) continue;
    const above = rows[from.rank + step - 1].bend;
    const below = rows[from.rank + step].top - (step === xs.length - 1 ? 6 : 0);
    const middle = (above + below) / 2;
    path += `V${above}C${xs[step - 1]} ${middle} ${xs[step]} ${middle} ${xs[step]} ${below}`;
  }
  return `${path}v6`;
}

/** A place for a label to the right of each exit. `room` is the width that its text may take. */
function labelsOf(vertices) {
  return vertices.flatMap((vertex) => {
    const exits = [...vertex.exits.values()].sort((a, b) => a.offset - b.offset);
    const labels = exits.map(({ offset, room, tensors }, at) => ({
      x: vertex.x + offset + LABEL_INSET,
      y: vertex.y + vertex.height + 15,
      room: Math.min(room, (exits[at + 1]?.offset ?? Infinity) - offset) - LABEL_INSET,
      tensors,
      reserved: room,
    }));
    return labels.filter((label) => label.tensors.length);
  });
}

/** All the stubs at one side of a node share one mark. */
function stubsOf(links, rows, width) {
  const stubs = new Map();
  for (const { from, to, tensors } of links.filter((link) => link.isStub)) {
    const unit = to.item ? to : from;
    const key = `${unit.number} ${Boolean(to.item)}`;
    const x = unit.x + unit.width / 2 - 14;
    const edge = to.item ? unit.y : unit.y + unit.height;
    const others = rows[unit.rank].xs.filter((other) => other > x + 14);
    const stub = stubs.get(key) ?? {
      x,
      edge,
      y: edge + (to.item ? -STUB_LENGTH : STUB_LENGTH),
      room: Math.min(width, ...others) - x - 10,
      to: to.item,
      tensors: [],
    };
    stubs.set(key, { ...stub, tensors: [...stub.tensors, ...tensors] });
  }
  return [...stubs.values()];
}
