// Gives each vertex of a level its row, and picks the links to draw as labeled stubs.

const WIDEST_FAN = 5;
const MOST_PORTS = 8;
const LONGEST_IN_A_CROWD = 1;

/** Sets `rank` on each vertex, and `isStub` on each link. */
export function rank({ vertices, links }) {
  const order = upstreamFirst(vertices, links);
  for (const vertex of vertices) Object.assign(vertex, { above: [], below: [] });
  for (const link of links) {
    // Closing modules can make a cycle. The link that runs backwards becomes a stub.
    link.isStub = order.get(link.from) >= order.get(link.to);
    if (link.isStub) continue;
    link.from.below.push(link.to);
    link.to.above.push(link.from);
  }
  const sorted = [...order.keys()];
  const units = sorted.filter((vertex) => vertex.item);
  const first = vertices.some((vertex) => vertex.port === "in") ? 1 : 0;
  const highest = (vertex) => Math.max(first, ...vertex.above.map((other) => other.rank + 1));
  for (const vertex of sorted) vertex.rank = vertex.port === "in" ? 0 : highest(vertex);
  const last = Math.max(0, ...units.map((unit) => unit.rank)) + 1;
  for (const vertex of vertices) if (vertex.port === "out") vertex.rank = last;
  // A side chain, such as an input and its casts, sits just above the node that reads it.
  for (const unit of units.toReversed()) {
    if (!unit.below.length || unit.below.length < unit.above.length) continue;
    unit.rank = Math.min(...unit.below.map((other) => other.rank)) - 1;
  }
  for (const unit of units) {
    if (unit.above.length && unit.above.length >= unit.below.length) unit.rank = highest(unit);
  }
  stubLongLinks(vertices, links);
}

/** Long edges cost far more to lay out than nodes, and a band of them says nothing. */
function stubLongLinks(vertices, links) {
  const portCounts = { in: 0, out: 0 };
  for (const { port } of vertices) if (port) portCounts[port]++;
  for (const link of links) {
    const { from, to } = link;
    if (link.isStub || to.rank - from.rank <= LONGEST_IN_A_CROWD) continue;
    const isNearest = from.below.every((other) => other.rank >= to.rank);
    const isOnlyWayIn = to.above.length === 1 && !to.below.length;
    // Automatic groups are cut out of one calculation, so many tensors skip over them.
    const skipsGroups = to.item?.kind === "group" && to.rank - from.rank > 2 && to.above.length > 1;
    const inFan =
      (from.below.length > WIDEST_FAN || skipsGroups) && !isNearest && !isOnlyWayIn && !to.port;
    link.isStub = inFan || portCounts[from.port] > MOST_PORTS || portCounts[to.port] > MOST_PORTS;
  }
}

/** Each vertex's place in running order. A cycle is entered at the vertex that comes first. */
function upstreamFirst(vertices, links) {
  const waiting = new Map(vertices.map((vertex) => [vertex, 0]));
  const readers = new Map(vertices.map((vertex) => [vertex, []]));
  for (const { from, to } of links) {
    waiting.set(to, waiting.get(to) + 1);
    readers.get(from).push(to);
  }
  const order = new Map();
  const ready = vertices.filter((vertex) => !waiting.get(vertex));
  while (order.size < vertices.length) {
    const vertex = ready.shift() ?? vertices.find((other) => other.item && !order.has(other));
    if (order.has(vertex)) continue;
    order.set(vertex, order.size);
    for (const reader of readers.get(vertex)) {
      waiting.set(reader, waiting.get(reader) - 1);
      if (!waiting.get(reader)) ready.push(reader);
    }
  }
  return order;
}
