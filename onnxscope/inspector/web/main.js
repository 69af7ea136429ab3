// Puts the inspector together, for any host.

import { App } from "./app.js";
import { h } from "./dom.js";
import { GraphView } from "./graph/view.js";
import { selectFromAddress, selectionInAddress } from "./hosts/location.js";
import { NotebookHost } from "./hosts/notebook.js";
import { PageHost } from "./hosts/page.js";
import { ServerHost } from "./hosts/server.js";
import { Model } from "./model.js";
import { detailsPanel } from "./panels/details.js";
import { Drawer } from "./panels/drawer.js";
import { addFindings, showFinding } from "./panels/findings.js";
import { keepFocus } from "./panels/focus.js";
import { listenToKeys } from "./panels/keyboard.js";
import { addModules } from "./panels/modules.js";
import { sidebarPanel } from "./panels/sidebar.js";
import { followTheme } from "./panels/theme.js";
import { toolbarPanel } from "./panels/toolbar.js";
import { ValuePanel } from "./values/panel.js";

export async function mount(parent, source) {
  const Host = source.widget ? NotebookHost : source.isServed ? ServerHost : PageHost;
  const host = new Host(source);
  const linked = host.ownsWindow && selectionInAddress();
  const [structure, state] = await Promise.all([host.read("structure"), host.read("state")]);
  const element = h("div.onnxscope", { tabindex: -1 });
  element.classList.toggle("is-page", host.ownsWindow);
  const app = new App(element, host, new Model(structure));
  app.setState(state);
  app.graph = new GraphView(app);
  app.drawer = new Drawer(app);
  app.valuePanel = new ValuePanel(app);
  addFindings(app);
  addModules(app);
  const panels = [sidebarPanel(app), app.graph.element, detailsPanel(app), app.drawer.element];
  const frame = h("div.frame", {}, toolbarPanel(app), panels, app.notices.element);
  element.append(h("style", {}, source.styles), frame);
  listenToKeys(app);
  keepFocus(app);
  const stopTheme = followTheme(app);
  host.connect(app);
  parent.replaceChildren(element);

  app.graph.openOverview();
  if (host.selection) app.select(host.selection);
  else if (state.findings[0]?.severity === "error") showFinding(app, state.findings[0]);
  if (linked) selectFromAddress(app, linked);
  const names = Object.keys(state.features);
  const loaded = await Promise.all(names.map((n) => app.attempt(() => source.loadFeature(n))));
  for (const [at, name] of names.entries()) app.attempt(() => startFeature(app, name, loaded[at]));
  Object.assign(element, { app }); // For the browser's console, and for tests.
  element.dataset.ready = "true";
  return () => {
    app.emit("close");
    host.disconnect();
    stopTheme();
  };
}

/** @param {App} app */
function startFeature(app, name, module) {
  module?.default(app, {
    get state() {
      return app.state.features[name];
    },
    request: (method, args = {}) => app.host.request(name, method, args),
  });
}
