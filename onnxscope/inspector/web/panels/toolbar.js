// The top bar: the breadcrumb, search, coloring, exports, and features' controls.

import { fields, h, icon, iconButton, replace, select } from "../dom.js";
import { titleOf } from "../model.js";
import { KEYS } from "./keyboard.js";
import { searchBox } from "./search.js";
import { setTheme } from "./theme.js";

/** @param {App} app */
export function toolbarPanel(app) {
  app.exports.add({
    id: "svg",
    order: 10,
    label: "Graph as SVG",
    run: () => app.graph.exportSvg(),
  });
  const exportItems = () =>
    app.exports.entries.map(({ label, run }) =>
      h("button.entry", { onclick: () => app.attempt(run) }, label),
    );
  const keys = () => fields(KEYS.map(([key, action]) => [h("kbd", {}, key), action]));
  const bar = h(
    "div.main-bar",
    {},
    breadcrumb(app),
    searchBox(app),
    colorMenu(app),
    shapeToggle(app),
    quantizerToggle(app),
    menu("download", "Export", exportItems),
    app.host.ownsWindow && iconButton("theme", "Light or dark", () => setTheme(app, !app.isDark)),
    menu("help", "Keys", keys),
    fullScreenToggle(app),
  );
  const extra = h("div.feature-bar");
  app.on("toolbar", () =>
    replace(
      extra,
      app.toolbar.entries.map((entry) => app.attempt(() => entry.render())),
    ),
  );
  return h("div.top-bars", {}, bar, extra);
}

/** @param {App} app */
function breadcrumb(app) {
  const element = h("nav.crumbs", { "aria-label": "Breadcrumb" });
  const render = () => {
    const trail = [...new Set([app.model.root, ...app.trail, app.selectedItem].filter(Boolean))];
    const crumbs = trail.map((item) => {
      const onclick = () => (item.parent ? app.select(item) : [app.select(null), app.graph.fit()]);
      return [
        item.parent && icon("chevron"),
        h("button.crumb", { onclick, title: item.id }, titleOf(item)),
      ];
    });
    replace(element, crumbs);
  };
  app.on("selection", render);
  render();
  return element;
}

/** @param {App} app */
function colorMenu(app) {
  const element = h("label.color-menu");
  app.on("overlays", () => {
    const named = app.overlays.entries.filter((overlay) => overlay.label);
    const options = [["op", "op"], ...named.map(({ id, label }) => [id, label])];
    const choice = select("Color by", options, app.overlayId, (id) => app.colorBy(id));
    replace(element, named.length > 0 && [h("span.muted", {}, "Color"), choice]);
  });
  return element;
}

/** @param {App} app */
function shapeToggle(app) {
  const hidden = app.model.items.filter((item) => item.op && item.isShapeArithmetic).length;
  if (!hidden) return null;
  const { graph } = app;
  const title = `Show the ${hidden.toLocaleString("en")} nodes that only work out sizes (S)`;
  const isOn = () => !graph.scene.hidesShapeArithmetic;
  return sceneSwitch(app, "Shape ops", title, isOn, () => graph.showShapeArithmetic(!isOn()));
}

/** @param {App} app */
function quantizerToggle(app) {
  const folded = app.model.items.filter((item) => item.fold).length;
  if (!folded) return null;
  const { graph } = app;
  const title = `Show the ${folded.toLocaleString("en")} folded quantizers as nodes (Q)`;
  const isOn = () => !graph.scene.foldsQuantizers;
  return sceneSwitch(app, "Q/DQ", title, isOn, () => graph.showQuantizers(!isOn()));
}

/** @param {App} app */
function sceneSwitch(app, text, title, isOn, onclick) {
  const properties = { title, onclick, "aria-pressed": String(isOn()) };
  const button = h("button.switch", properties, h("span.knob"), text);
  app.on("scene", () => button.setAttribute("aria-pressed", String(isOn())));
  return button;
}

/**
 * A host that forbids full screen, as some frames do, gets no button.
 * @param {App} app
 */
function fullScreenToggle(app) {
  if (!document.fullscreenEnabled) return null;
  const isFull = () => app.element.matches(":fullscreen");
  const button = iconButton("fullscreen", "Full screen", () =>
    app.attempt(() => (isFull() ? document.exitFullscreen() : app.element.requestFullscreen())),
  );
  const show = () => button.setAttribute("aria-pressed", String(isFull()));
  app.element.addEventListener("fullscreenchange", show);
  show();
  return button;
}

function menu(iconName, title, render) {
  const list = h("div.popup", { hidden: true });
  const button = iconButton(iconName, title, () => {
    replace(list, render());
    list.hidden = !list.hidden;
    button.focus();
  });
  const close = () => {
    list.hidden = true;
  };
  list.addEventListener("click", close);
  list.addEventListener("mousedown", (event) => event.preventDefault()); // Safari would drop the focus.
  const element = h("div.menu", {}, button, list);
  element.addEventListener("focusout", (event) => element.contains(event.relatedTarget) || close());
  element.addEventListener("keydown", (event) => event.key === "Escape" && close());
  return element;
}
