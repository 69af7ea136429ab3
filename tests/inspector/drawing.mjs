// Lays out a model without a browser. Reads {structure, edges, starts} and prints what it found.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const measureText = (text) => ({ width: text.length * 6 });
globalThis.document = { createElement: () => ({ getContext: () => ({ measureText }) }) };
const load = (path) => import(pathToFileURL(`${process.argv[2]}/${path}`));
const { Model, ancestors } = await load("model.js");
const { Scene } = await load("graph/scene.js");
const { layoutOf } = await load("graph/layout.js");
const { reach } = await load("graph/reach.js");

const { structure, edges, starts } = JSON.parse(readFileSync(0, "utf8"));
const model = new Model(structure);
const scene = new Scene(model, (tensors) => (tensors.length ? 96 : 0));
scene.hideShapeArithmetic(false);
scene.foldQuantizers(false);

/** Whether a box draws a tensor between two of its children. No child stands for its border. */
function draws(box, tensor, from, to) {
  const { wires, stubs } = layoutOf(box, scene);
  const carries = (part) => part.tensors.includes(tensor);
  const isWire = (wire) => wire.from.item === from && wire.to.item === to && wire.from.y <= wire.to.y;
  if (wires.some((wire) => carries(wire) && isWire(wire))) return true;
  // A stub may stand for a long edge, but never for one that runs backward.
  const isForward = !from || !to || from.number < to.number;
  return isForward && stubs.some((stub) => carries(stub) && stub.to === to);
}

function isDrawn([maker, id, reader]) {
  const tensor = model.tensorsById.get(id);
  const start = maker ? model.item(maker) : tensor.writers[0];
  const [above, below] = [start, model.item(reader)].map((item) => [...ancestors(item), item]);
  const fork = above.findIndex((item, at) => item !== below[at]);
  const inner = (chain) => chain.slice(fork + 1).filter((item) => isOpen(item.parent));
  if (!isOpen(above[fork - 1])) return true;
  return (
    draws(above[fork - 1], tensor, above[fork], below[fork]) &&
    inner(above).every((item) => draws(item.parent, tensor, item, undefined)) &&
    inner(below).every((item) => draws(item.parent, tensor, undefined, item))
  );
}

const isOpen = (box) => scene.open.has(box);
const missing = [];
for (const deepest of [1, 3, Infinity]) {
  for (const item of model.items) scene.setOpen(item, ancestors(item).length < deepest);
  missing.push(...edges.filter((edge) => !isDrawn(edge)));
}
const reached = (direction) =>
  starts.map((id) => {
    const { tensors } = reach(model, { tensor: model.tensorsById.get(id) }, direction);
    return [...tensors].map((tensor) => tensor.id);
  });
console.log(
  JSON.stringify({ missing, upstream: reached("upstream"), downstream: reached("downstream") }),
);
