// Where each tensor leaves its node, and the room that its label needs to the right of there.

/** From an edge to the start of its label. */
export const LABEL_INSET = 6;
const CORNER = 14;
const LEAST_SPACING = 12;
// A Split with dozens of outputs would be wider than the screen. Its labels are cut instead.
const WIDEST_SPREAD = 960;

/** One wire for each link; or for each tensor, where an end is open and has a port for it. */
export function wiresOf(links) {
  return links.flatMap((link) => {
    const { from, to, tensors } = link;
    const hasPort = (tensor) => from.inside?.ports.has(tensor) || to.inside?.ports.has(tensor);
    const bundles = [
      ...tensors.filter(hasPort).map((tensor) => [tensor]),
      tensors.filter((tensor) => !hasPort(tensor)),
    ];
    return bundles
      .filter((bundle) => bundle.length)
      .map((bundle) => ({ from, to, link, tensors: bundle }));
  });
}

/**
 * Gives each vertex its `exits`, by the first tensor of a wire, and widens a card that has several.
 * @param {Scene} scene
 */
export function measureExits(vertices, wires, scene) {
  for (const vertex of vertices) vertex.exits = new Map();
  for (const wire of wires) {
    const { exits } = wire.from;
    const [first] = wire.tensors;
    if (!exits.has(first)) exits.set(first, { wire, tensors: [], offset: 0 });
    const exit = exits.get(first);
    // The level outside labels what passes through a port.
    if (wire.from.item && wire.to.item)
      exit.tensors = [...new Set([...exit.tensors, ...wire.tensors])];
  }
  for (const vertex of vertices) {
    const exits = [...vertex.exits.values()];
    for (const exit of exits) exit.room = Math.max(LEAST_SPACING, scene.labelRoom(exit.tensors));
    if (exits.length < 2 || !vertex.card || vertex.inside) continue;
    const rooms = exits.map((exit) => exit.room);
    const spread = Math.min(WIDEST_SPREAD, sum(rooms) - Math.min(...rooms));
    vertex.width = vertex.card.width = Math.max(vertex.width, spread + 2 * CORNER);
  }
}

/**
 * Sets each exit's `offset` from its vertex's center, in the order of where the edges lead. Sets
 * each vertex's `reach`: how far to the right of its center it or a label ends.
 * @param {Scene} scene
 */
export function placeExits(vertices, scene) {
  const heading = ({ wire }) => wire.link.lanes[0] ?? wire.to.x;
  for (const vertex of vertices) {
    const loose = [];
    for (const [tensor, exit] of vertex.exits) {
      const port = vertex.inside?.ports.get(tensor);
      if (port) exit.offset = port.x - vertex.width / 2;
      else loose.push(exit);
    }
    loose.sort((a, b) => heading(a) - heading(b));
    const wanted = sum(loose.slice(0, -1).map((exit) => exit.room));
    const squeeze = Math.min(1, (vertex.width - 2 * CORNER) / wanted);
    let offset = loose.length > 1 ? (-wanted * squeeze) / 2 : 0;
    for (const exit of loose) {
      exit.offset = offset;
      offset += exit.room * squeeze;
    }
    const ends = [...vertex.exits.values()].map((exit) => exit.offset + exit.room);
    // The label of what leaves through a port hangs under the box, and must clear the next port.
    if (vertex.port === "out") ends.push(scene.labelRoom([vertex.tensor]));
    vertex.reach = Math.max(vertex.width / 2, ...ends);
  }
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
