// Keyboard navigation.

import { contains } from "../model.js";

export const KEYS = [
  ["/", "Search"],
  ["↑ ↓", "Follow an edge up or down"],
  ["← →", "The next node across"],
  ["Enter", "Expand or collapse"],
  ["Backspace", "Select the module around"],
  ["V", "Show values"],
  ["U, D", "Light all upstream, or downstream"],
  ["S", "Show or hide shape ops"],
  ["Q", "Show or fold quantizers"],
  ["F, O", "Fit, or back to the overview"],
  ["+ −", "Zoom; also Ctrl + scroll"],
  ["Esc", "Clear the path, then the selection"],
];

/** @param {App} app */
export function listenToKeys(app) {
  const { graph } = app;
  const selected = () => app.selectedItem && graph.drawnAs(app.selectedItem);
  /** @param {(from: Item) => Item | undefined} find */
  const move = (find) => {
    const next = selected() ? find(selected()) : graph.scene.visibleChildren(app.model.root)[0];
    if (next) app.select(next);
  };
  const showValues = () => {
    const tensor = app.selection?.tensor ?? app.selection?.item?.writes[0];
    if (tensor) app.valuePanel.show(tensor.id);
  };
  const actions = {
    "/": () => app.emit("search"),
    arrowup: () => move((item) => neighbor(graph, item, "reads")),
    arrowdown: () => move((item) => neighbor(graph, item, "writes")),
    arrowleft: () => move((item) => across(graph, item, -1)),
    arrowright: () => move((item) => across(graph, item, 1)),
    enter: () => selected() && graph.toggle(selected()),
    backspace: () => move((item) => item.parent.parent && item.parent),
    escape: () => (app.lit ? app.light(null) : app.select(null)),
    v: showValues,
    u: () => app.lightReach("upstream"),
    d: () => app.lightReach("downstream"),
    s: () => graph.showShapeArithmetic(graph.scene.hidesShapeArithmetic),
    q: () => graph.showQuantizers(graph.scene.foldsQuantizers),
    f: () => graph.fit(),
    o: () => graph.openOverview(),
    "+": () => graph.viewport.zoomBy(1.25),
    "=": () => graph.viewport.zoomBy(1.25),
    "-": () => graph.viewport.zoomBy(0.8),
  };
  // A page has nothing else that keys could be meant for.
  const listener = app.host.ownsWindow ? document : app.element;
  listener.addEventListener("keydown", (/** @type {any} */ event) => {
    const key = event.key?.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, key)) return;
    if (event.target.matches("input, select, textarea")) return;
    if (key === "enter" && event.target.matches("button, summary")) return;
    event.preventDefault();
    event.stopPropagation();
    app.attempt(actions[key]);
  });
}

const middle = (box) => box.x + box.width / 2;

/**
 * The nearest drawn item at the other end of one of an item's edges.
 * @param {Item} item
 */
function neighbor(graph, item, side) {
  const { items } = graph.drawing;
  const here = items.get(item);
  if (here.isOpen && side === "writes") {
    return graph.scene.visibleChildren(item).sort((a, b) => items.get(a).y - items.get(b).y)[0];
  }
  const others = [...graph.scene.boundary(item)[side]].flatMap((tensor) =>
    side === "reads" ? tensor.writers : graph.scene.readersOf(tensor),
  );
  const drawn = others.filter((other) => !contains(item, other) && !graph.scene.isHidden(other));
  const distance = (box) => Math.hypot(middle(box) - middle(here), box.y - here.y);
  const nearest = (a, b) => distance(items.get(a)) - distance(items.get(b));
  return drawn.map((other) => graph.drawnAs(other)).sort(nearest)[0];
}

/** @param {Item} item */
function across(graph, item, direction) {
  const { items } = graph.drawing;
  const here = items.get(item);
  const offset = (other) => (middle(items.get(other)) - middle(here)) * direction;
  const cost = (other) => offset(other) + 3 * Math.abs(items.get(other).y - here.y);
  const beside = graph.scene.visibleChildren(item.parent).filter((other) => offset(other) > 8);
  return beside.sort((a, b) => cost(a) - cost(b))[0];
}
