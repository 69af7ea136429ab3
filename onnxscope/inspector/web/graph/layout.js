// Lays out one open box. An open box inside it counts as one large node, with ports on its border.
// Nodes stand in rows, and edges bend only in the gaps between rows, so none crosses a node.

import { cardOf, HEADER } from "./cards.js";
import { placeColumns } from "./columns.js";
import { rank } from "./ranking.js";
import { straighten } from "./straighten.js";

const PADDING = 20;
const NARROWEST_BOX = 250;
const GAP = { least: 36, most: 84 };
const LABEL_ROOM = 110;
const LABEL_HEIGHT = 13;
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
    Object.assign(vertex, { width, height });
  }
  placeColumns(vertices, links);
  straighten(vertices, links);
  const headingWidth = box.parent ? cardOf(box, scene).headerWidth + 44 : 0;
  const stubRoom = links.length < level.links.length ? LABEL_ROOM / 2 : 0;
  const width =
    center(vertices, links, headingWidth, box.parent ? PADDING : LABEL_ROOM / 2) + stubRoom;
  const wires = wiresOf(links);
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
    labels: labelsOf(wires, rows, box.parent ? [0, width] : [-24, width + 24]),
    stubs,
  };
}

/** Centres the contents in the box, with the ports clear of its heading. Returns its width. */
function center(vertices, links, headingWidth, padding) {
  const sides = vertices.flatMap(({ x, width }) => [x - width / 2, x + width / 2]);
  const extent = [...sides, ...links.flatMap((link) => link.lanes)];
  const [left, right] = extent.length ? [Math.min(...extent), Math.max(...extent)] : [0, 0];
  const margin = Math.max(padding, (NARROWEST_BOX - right + left) / 2);
  const entries = vertices.filter((vertex) => vertex.port === "in");
  const shift = Math.max(margin - left, ...entries.map((port) => headingWidth - port.x));
  for (const vertex of vertices) vertex.x += shift;
  for (const link of links) link.lanes = link.lanes.map((x) => x + shift);
  return Math.max(right + shift + margin, headingWidth);
}

/** One wire for each link; or for each tensor, where an end is open and has a port for it. */
function wiresOf(links) {
  /** @param {Tensor} tensor */
  const portX = (vertex, tensor) => {
    const port = vertex.inside?.ports.get(tensor);
    return port && vertex.x - vertex.width / 2 + port.x;
  };
  // An edge leans towards where it comes from, so that one straight above stays straight.
  const leaning = (vertex, x) => {
    const reach = vertex.item ? vertex.width / 2 - 14 : 0;
    return vertex.x + clamp((x - vertex.x) / (vertex.inside ? 1 : 4), -reach, reach);
  };
  const wires = links.flatMap(({ from, to, tensors, lanes }) => {
    /** @param {Tensor} tensor */
    const hasPort = (tensor) =>
      portX(from, tensor) !== undefined || portX(to, tensor) !== undefined;
    const bundles = [
      ...tensors.filter(hasPort).map((tensor) => [tensor]),
      tensors.filter((t) => !hasPort(t)),
    ];
    return bundles
      .filter((bundle) => bundle.length)
      .map((bundle) => ({ from, to, lanes, tensors: bundle }));
  });
  const leaving = new Map(links.map(({ from }) => [from, new Map()]));
  for (const wire of wires) {
    const exits = leaving.get(wire.from);
    exits.set(wire.tensors[0], [...(exits.get(wire.tensors[0]) ?? []), wire.lanes[0] ?? wire.to.x]);
  }
  return wires.map((wire) => {
    const { from, to, lanes, tensors } = wire;
    const exits = leaving.get(from);
    const heading = exits.size > 1 ? exits.get(tensors[0])[0] : from.x;
    const start = portX(from, tensors[0]) ?? leaning(from, heading);
    const end = portX(to, tensors[0]) ?? leaning(to, lanes.at(-1) ?? start);
    return { from, to, tensors, xs: [start, ...lanes, end] };
  });
}

/** Sets each vertex's `y`, its top. A gap is taller where edges travel far across it. */
function stackRows(vertices, wires, top, extraGap) {
  const length = Math.max(-1, ...vertices.map((vertex) => vertex.rank)) + 1;
  const rows = Array.from({ length }, () => ({
    top: 0,
    bottom: 0,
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
    y = row.bottom + extraGap + clamp(GAP.least + (row.travel - 80) / 9, GAP.least, GAP.most);
  }
  for (const vertex of vertices) vertex.y = rows[vertex.rank].top;
  return rows;
}

function pathOf({ from, xs }, rows) {
  let path = `M${xs[0]} ${from.port ? 0 : from.y + from.height}`;
  for (let step = 1; step < xs.length; step++) {
    if (step < xs.length - 1 && Math.abs(xs[step] - xs[step - 1]) < 0.01) continue;
    const above = rows[from.rank + step - 1].bottom + 2;
    const below = rows[from.rank + step].top - (step === xs.length - 1 ? 6 : 0);
    const middle = (above + below) / 2;
    path += `V${above}C${xs[step - 1]} ${middle} ${xs[step]} ${middle} ${xs[step]} ${below}`;
  }
  return `${path}v6`;
}

/** A place for one label where each tensor leaves its node, on the side that its edge leaves free. */
function labelsOf(wires, rows, [left, right]) {
  const exits = new Map();
  for (const wire of wires) {
    if (wire.from.port || wire.to.port) continue; // The level outside labels these.
    const key = `${wire.from.number} ${wire.xs[0]}`;
    exits.set(key, [...(exits.get(key) ?? []), wire]);
  }
  const labels = [...exits.values()].map((leaving) => {
    const [{ from, xs }] = leaving;
    const turns = leaving.map((wire) => wire.xs[1] - xs[0]);
    // A label must stop short of the next edge, and of a taller node beside its own.
    const taller = rows[from.rank].vertices.filter((other) => other.height > from.height);
    const others = [
      ...rows[from.rank].xs,
      ...taller.flatMap(({ x, width }) => [x - width / 2, x + width / 2]),
    ];
    const before = xs[0] - Math.max(left, ...others.filter((x) => x < xs[0] - 1));
    const after = Math.min(right, ...others.filter((x) => x > xs[0] + 1)) - xs[0];
    const isInTheWay = Math.max(...turns) > 12 && Math.min(...turns) > -Math.max(...turns);
    const isLeft = isInTheWay
      ? before >= Math.min(after, LABEL_ROOM * 0.7)
      : after < Math.min(before, LABEL_ROOM);
    const tensors = [...new Set(leaving.flatMap((wire) => wire.tensors))];
    return {
      exit: xs[0],
      y: from.y + from.height + 14,
      room: isLeft ? before : after,
      isLeft,
      tensors,
    };
  });
  // Two labels that face each other share the room between their edges.
  return labels.map((label) => {
    const shares = labels
      .filter(
        (other) => other.isLeft !== label.isLeft && Math.abs(other.y - label.y) < LABEL_HEIGHT,
      )
      .map((other) => [(other.exit - label.exit) * (label.isLeft ? -1 : 1), other.room])
      .filter(([between]) => between > 0)
      .map(([between, theirs]) => Math.max(between / 2, between - theirs));
    const room = Math.min(label.room, ...shares) - 9;
    return { ...label, x: label.exit + (label.isLeft ? -6 : 6), room };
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
