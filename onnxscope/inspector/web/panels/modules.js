// The tree of modules. It mirrors what is open in the graph.

import { h, icon, replace } from "../dom.js";
import { titleOf } from "../model.js";

/** @param {App} app */
export function addModules(app) {
  const tree = h("div.tree", { role: "tree" });
  const { graph, model } = app;
  const rows = (parent, depth) =>
    graph.scene.visibleChildren(parent).flatMap((item) => {
      if (!item.children.length || !item.opCount) return [];
      const isOpen = graph.scene.open.has(item);
      return [row(app, item, depth, isOpen), ...(isOpen ? rows(item, depth + 1) : [])];
    });
  app.on("scene selection", () => app.emitSoon("modules"));
  app.on("modules", () => {
    const hadFocus = tree.contains(document.activeElement);
    replace(tree, rows(model.root, 0));
    if (hadFocus) graph.element.focus({ preventScroll: true });
  });
  const hasModules = model.root.children.some((item) => item.children.length && item.opCount);
  app.sidebar.add({ id: "modules", title: "Modules", order: 90, render: () => hasModules && tree });
}

/**
 * @param {App} app
 * @param {Item} item
 */
function row(app, item, depth, isOpen) {
  const selected = app.selectedItem;
  const isCurrent = selected === item || (selected?.parent === item && !selected.children.length);
  const toggle = h(
    "button.twist",
    { "aria-label": isOpen ? "Collapse" : "Expand", onclick: () => app.graph.toggle(item) },
    icon("chevron"),
  );
  const onclick = (event) => (event.detail === 2 ? app.graph.toggle(item) : app.select(item));
  const repeats = item.kind === "repeat" && h("span.muted", {}, ` ×${item.children.length}`);
  return h(
    "div.tree-row",
    {
      role: "treeitem",
      "data-kind": item.kind,
      "aria-expanded": String(isOpen),
      "aria-selected": String(isCurrent),
      style: `--depth: ${depth}`,
    },
    toggle,
    h("button.tree-name", { onclick, title: item.id }, titleOf(item), repeats),
    h("span.tree-count", {}, (item.opCount - (item.op ? 1 : 0)).toLocaleString("en")),
  );
}
