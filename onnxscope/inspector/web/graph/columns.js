// Asks dagre where each vertex and each passing edge goes across its row.

import { Graph, layout } from "../vendor/dagre.js";

const MOST_CACHED = 400;
// Repeated layers have the same structure, so they are laid out once.
const cache = new Map();

/** Sets `x`, a center, on each vertex, and on each link `lanes`: its x in each row it passes. */
export function placeColumns(vertices, links) {
  const numbers = new Map(vertices.map((vertex, number) => [vertex, number]));
  // Opening a box then changes neither the order around it nor the key. straighten.js makes room.
  const widths = vertices.map((vertex) => vertex.closedWidth);
  const edges = links.map(({ from, to }) => [
    numbers.get(from),
    numbers.get(to),
    to.rank - from.rank,
  ]);
  const ranks = vertices.map((vertex) => vertex.rank);
  const key = JSON.stringify([widths, ranks, edges]);
  if (!cache.has(key)) {
    if (cache.size >= MOST_CACHED) cache.delete(cache.keys().next().value);
    cache.set(key, solve(widths, edges));
  }
  const { centers, lanes } = cache.get(key);
  for (const [number, vertex] of vertices.entries()) vertex.x = centers[number];
  for (const [number, link] of links.entries()) link.lanes = [...lanes[number]];
}

/** Parts that no drawn edge joins are laid out apart, and set side by side. */
function solve(widths, edges) {
  const centers = [];
  const lanes = [];
  let left = 0;
  for (const members of components(widths.length, edges)) {
    const own = [...edges.entries()].filter(([, [from]]) => members.has(from));
    const graph = new Graph();
    graph.setGraph({ nodesep: 36, edgesep: 18, ranksep: 20, ranker: "tight-tree" });
    for (const number of members) graph.setNode(`${number}`, { width: widths[number], height: 10 });
    for (const [, [from, to, minlen]] of own) graph.setEdge(`${from}`, `${to}`, { minlen });
    if (own.length) layout(graph);
    const x = (number) => (own.length ? graph.node(`${number}`).x : widths[number] / 2);
    let right = left;
    for (const number of members) {
      centers[number] = left + x(number);
      right = Math.max(right, centers[number] + widths[number] / 2);
    }
    for (const [number, [from, to]] of own) {
      // dagre gives both ends, a point in each gap, and a point in each row that is passed.
      const points = graph.edge(`${from}`, `${to}`).points.slice(1, -1);
      lanes[number] = points.filter((_, at) => at % 2).map((point) => left + point.x);
      right = Math.max(right, ...lanes[number]);
    }
    left = right + 36;
  }
  return { centers, lanes };
}

function components(size, edges) {
  const neighbors = Array.from({ length: size }, () => []);
  for (const [from, to] of edges) {
    neighbors[from].push(to);
    neighbors[to].push(from);
  }
  const found = [];
  const seen = new Set();
  for (let start = 0; start < size; start++) {
    if (seen.has(start)) continue;
    const members = new Set([start]);
    for (const member of members) for (const other of neighbors[member]) members.add(other);
    for (const member of members) seen.add(member);
    found.push(new Set([...members].sort((a, b) => a - b)));
  }
  return found;
}
