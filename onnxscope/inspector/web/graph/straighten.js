// Keeps dagre's order within each row, and moves things sideways into a tighter, straighter
// picture. dagre spreads a level wide, and lines up the centers of boxes and not their ports.

const CLEARANCE = { nodes: 34, edges: 16 };
const ROUNDS = 90;
const LANE_PULL = 0.4;

/** Where a link meets a vertex, from the vertex's center. */
function portOffset(vertex, link) {
  const port = link.tensors.map((tensor) => vertex.inside?.ports.get(tensor)).find(Boolean);
  if (port) return port.x - vertex.width / 2;
  return (vertex === link.from && vertex.exits.get(link.tensors[0])?.offset) || 0;
}

/** A thing is a vertex, or an edge's lane through one row. A step joins two in adjacent rows. */
export function straighten(vertices, links) {
  const lanesOf = (link) =>
    link.lanes.map((x, at) => ({ x, width: 0, rank: link.from.rank + at + 1, isLane: true }));
  const lanes = new Map(links.map((link) => [link, lanesOf(link)]));
  const things = [...vertices, ...[...lanes.values()].flat()].sort(
    (a, b) => a.rank - b.rank || a.x - b.x,
  );
  const steps = links.flatMap((link) => {
    const chain = [link.from, ...lanes.get(link), link.to];
    return chain.slice(1).map((lower, at) => {
      const upper = chain[at];
      return { upper, lower, wanted: portOffset(upper, link) - portOffset(lower, link) };
    });
  });
  const gaps = things.slice(1).flatMap((right, at) => {
    const left = things[at];
    const clearance = left.item && right.item ? CLEARANCE.nodes : CLEARANCE.edges;
    const least = right.width / 2 + Math.max(left.width / 2 + clearance, (left.reach ?? 0) + 2);
    return left.rank === right.rank ? [{ left, right, least }] : [];
  });
  formBlocks(things, straightSteps(steps));
  relax(steps, gaps);
  snap(steps, gaps);
  for (const thing of things) thing.x = place(thing);
  for (const link of links) link.lanes = lanes.get(link).map((lane) => lane.x);
}

const place = (thing) => thing.block.x + thing.offset;
const bend = ({ upper, lower, wanted }) => place(lower) - place(upper) - wanted;
const slack = ({ left, right, least }) => place(right) - place(left) - least;

/** The steps to draw straight: lanes, chains, and a main path past its skip connections. */
function straightSteps(steps) {
  const [below, above] = ["upper", "lower"].map((end) => {
    const found = new Map();
    for (const step of steps) found.set(step[end], [...(found.get(step[end]) ?? []), step]);
    return found;
  });
  const merit = ({ upper, lower }) => {
    const [leaving, arriving] = [below.get(upper), above.get(lower)];
    if (upper.isLane && lower.isLane) return 4;
    if (leaving.length === 1 && arriving.length === 1) return 3;
    const isMain = (others, end) =>
      others.length === 1 || others.filter((step) => !step[end].isLane).length === 1;
    if (upper.isLane || lower.isLane) return 0;
    return isMain(leaving, "lower") && isMain(arriving, "upper") ? 2 : 0;
  };
  const chosen = [];
  for (const step of steps.filter(merit).sort((a, b) => merit(b) - merit(a))) {
    // Two straight steps cannot cross, or share an end.
    const clashes = (other) => (other.upper.x - step.upper.x) * (other.lower.x - step.lower.x) <= 0;
    chosen[step.upper.rank] ??= [];
    if (!chosen[step.upper.rank].some(clashes)) chosen[step.upper.rank].push(step);
  }
  return chosen.flat();
}

/** Things that are in line form a block, and move as one. `straight` is in order of rows. */
function formBlocks(things, straight) {
  for (const thing of things)
    Object.assign(thing, { block: { x: thing.x, things: [thing] }, offset: 0 });
  for (const step of straight) join(step);
}

function join({ upper, lower, wanted }) {
  const shift = upper.offset + wanted - lower.offset;
  for (const thing of lower.block.things) {
    Object.assign(thing, { block: upper.block, offset: thing.offset + shift });
    upper.block.things.push(thing);
  }
}

/** Edges pull like springs that slowly weaken, and neighbors push each other apart. */
function relax(steps, gaps) {
  const springs = steps.filter(({ upper, lower }) => upper.block !== lower.block);
  const separate = (leftShare) => {
    let moved = false;
    for (const gap of gaps) {
      const overlap = -slack(gap);
      if (overlap < 0.01) continue;
      gap.left.block.x -= overlap * leftShare;
      gap.right.block.x += overlap * (1 - leftShare);
      moved = true;
    }
    return moved;
  };
  for (let round = 0; round < ROUNDS; round++) {
    const strength = 0.35 * (1 - round / ROUNDS) ** 2;
    for (const step of springs) {
      const pull = bend(step) * strength * (step.upper.isLane || step.lower.isLane ? LANE_PULL : 1);
      step.upper.block.x += pull;
      step.lower.block.x -= pull;
    }
    for (let sweep = 0; sweep < 3; sweep++) separate(0.5);
  }
  // No straight steps cross, so pushing only rightwards comes to an end, with no overlap left.
  while (separate(0));
}

/** Where there is room, takes the kink out of a nearly straight step, or one that ends at a port. */
function snap(steps, gaps) {
  for (const step of steps.toSorted((a, b) => Math.abs(bend(a)) - Math.abs(bend(b)))) {
    const { upper, lower } = step;
    const isAtPort = Boolean(upper.inside || lower.inside);
    if (upper.block === lower.block || !(isAtPort || Math.abs(bend(step)) < 14)) continue;
    const movesLower =
      upper.inside || (!lower.inside && lower.block.things.length < upper.block.things.length);
    const [{ block }, by] = movesLower ? [lower, -bend(step)] : [upper, bend(step)];
    block.x += by;
    if (gaps.every((gap) => slack(gap) > -4)) join(step);
    else block.x -= by;
  }
}
