// The tree of modules. It mirrors what is open in the graph.

import { h, icon } from "../dom.js";
import { ancestors, titleOf } from "../model.js";

/** @param {App} app */
export function addModules(app) {
  const tree = h("div.tree", { role: "tree" });
  const { graph, model } = app;
  /** @type {(parent: Item) => Item[]} */
  const listed = (parent) =>
    graph.scene.visibleChildren(parent).flatMap((item) => {
      if (!item.children.length || !item.opCount) return [];
      return [item, ...(graph.scene.open.has(item) ? listed(item) : [])];
    });
  const made = new Map();
  let followed;
  const follow = () => requestAnimationFrame(() => scrollToCurrent(tree));
  // Drawing the sidebar again takes the tree out of the page, which forgets where it was scrolled.
  app.on("sidebar", () => queueMicrotask(() => scrollsItself(tree) && follow()));
  app.on("scene selection", () => app.emitSoon("modules"));
  app.on("modules", () => {
    const items = listed(model.root);
    const trail = [...app.trail, app.selectedItem];
    const current = items.findLast((item) => trail.includes(item));
    const rows = items.map((item) => {
      if (!made.has(item)) made.set(item, row(app, item));
      const element = made.get(item);
      const isOpen = graph.scene.open.has(item);
      element.setAttribute("aria-expanded", String(isOpen));
      element.setAttribute("aria-selected", String(item === current));
      element.firstChild.setAttribute("aria-label", isOpen ? "Collapse" : "Expand");
      return element;
    });
    keepOnly(tree, rows);
    if (followed !== app.selection) follow();
    followed = app.selection;
  });
  const hasModules = model.root.children.some((item) => item.children.length && item.opCount);
  app.sidebar.add({ id: "modules", title: "Modules", order: 90, render: () => hasModules && tree });
}

/**
 * @param {App} app
 * @param {Item} item
 */
function row(app, item) {
  const depth = ancestors(item).length - 1;
  const toggle = h("button.twist", { onclick: () => app.graph.toggle(item) }, icon("chevron"));
  const onclick = (event) => (event.detail === 2 ? app.graph.toggle(item) : app.select(item));
  const repeats = item.kind === "repeat" && h("span.muted", {}, ` ×${item.children.length}`);
  return h(
    "div.tree-row",
    {
      role: "treeitem",
      "data-kind": item.kind,
      style: `--depth: ${depth}`,
    },
    toggle,
    h("button.tree-name", { onclick, title: item.id }, titleOf(item), repeats),
    h("span.tree-count", {}, (item.opCount - (item.op ? 1 : 0)).toLocaleString("en")),
  );
}

/** Rows that stay are left in place. Laying them all out again took half the time of an expand. */
function keepOnly(tree, rows) {
  const wanted = new Set(rows);
  for (const row of [...tree.children]) if (!wanted.has(row)) row.remove();
  let next = tree.firstChild;
  for (const row of rows) {
    if (row === next) next = row.nextSibling;
    else tree.insertBefore(row, next);
  }
}

/** It does under findings and other results, which must stay in view. styles/panels.css decides. */
const scrollsItself = (tree) => getComputedStyle(tree).overflowY === "auto";

/** Moves only the tree or the sidebar, where `scrollIntoView` would also move the notebook. */
function scrollToCurrent(tree) {
  const scroller = scrollsItself(tree) ? tree : tree.closest(".sidebar");
  const place = tree.querySelector('[aria-selected="true"]')?.getBoundingClientRect();
  // Nothing may slide away from under the pointer.
  if (!scroller || !place?.height || scroller.matches(":hover")) return;
  const { top, bottom } = scroller.getBoundingClientRect();
  if (place.top < top || place.bottom > bottom)
    scroller.scrollTop += place.top - (top + bottom) / 2;
}
