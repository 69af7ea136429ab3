// Chooses the boxes to open at first, for a view that says most and can still be read.

import { layoutOf } from "./layout.js";

const MOST_CHILDREN = 30;
const SMALLEST_SHARE = 0.12;
const LARGE_SHARE = 1 / 3;
const DOMINANT_SHARE = 0.8;
const FEWEST_BOXES = 3;

/** Opening one of several numbered layers would make it look unlike the others. */
function hasTwin(box) {
  /** @param {Item} item */
  const stem = (item) => item.label?.replace(/\d+$/, "");
  return box.parent.children.some(
    (other) => other !== box && other.kind === box.kind && stem(other) === stem(box),
  );
}

/**
 * Opens the largest boxes, for as long as the graph stays within `room`.
 * @param {Scene} scene
 */
function openWhatFits(scene, room) {
  const { root } = scene.model;
  const waiting = scene.visibleChildren(root);
  while (waiting.length) {
    const box = waiting.sort((a, b) => a.opCount - b.opCount).pop();
    const share = box.opCount / root.opCount;
    if (!(share >= SMALLEST_SHARE)) break;
    const children = scene.visibleChildren(box);
    const inner = children.filter((child) => child.children.length);
    // One box that holds nearly all of the model is no overview. A fold at least says what it is.
    const isNeeded = share >= DOMINANT_SHARE && box.kind !== "repeat";
    const isSmallModel = root.opCount <= MOST_CHILDREN;
    const helps =
      !hasTwin(box) && children.length <= MOST_CHILDREN && (inner.length > 0 || isSmallModel);
    if (!children.length || !(isNeeded || helps)) continue;
    scene.setOpen(box, true);
    const { width, height } = layoutOf(root, scene);
    if (isNeeded || (width <= room.width && height <= room.height)) waiting.push(...inner);
    else scene.setOpen(box, false);
  }
}

/**
 * The boxes that are drawn closed inside this one.
 * @param {Scene} scene
 */
function closedBoxes(box, scene) {
  return scene
    .visibleChildren(box)
    .filter((child) => child.opCount && child.children.length)
    .flatMap((child) => (scene.open.has(child) ? closedBoxes(child, scene) : [child]));
}

/**
 * An encoder and a decoder alone say too little: show their parts, even if that must be panned.
 * @param {Scene} scene
 */
function openHalves(scene, room) {
  const { root } = scene.model;
  const boxes = closedBoxes(root, scene);
  for (const box of boxes.length < FEWEST_BOXES ? boxes : []) {
    const hasParts =
      closedBoxes(box, scene).length >= FEWEST_BOXES &&
      scene.visibleChildren(box).length <= MOST_CHILDREN;
    if (box.kind !== "module" || box.opCount < root.opCount * LARGE_SHARE || !hasParts) continue;
    scene.setOpen(box, true);
    if (layoutOf(root, scene).width > room.width) scene.setOpen(box, false);
  }
}

/** @param {Scene} scene */
export function openOverview(scene, room) {
  openWhatFits(scene, room);
  openHalves(scene, { width: room.width * 1.25 });
}
