// Traces the element of a clicked cell, lists the hops, and lights them.

import { h, nameText, wrapping } from "../../dom.js";
import { count } from "../../format.js";

/**
 * @param {App} app
 * @param {Feature<"tracing">} feature
 */
export default function tracing(app, feature) {
  let shown = null;
  let newest = 0;

  const light = () => {
    const tensors = shown.hops.map((hop) => hop.tensor);
    app.light({
      tensors,
      focus: app.model.tensor(tensors[0])?.writers[0]?.id ?? tensors[0],
      label: `Trace of ${shown.hops.at(-1).text}`,
    });
  };
  const show = (trace) => {
    shown = trace;
    app.sidebar.refresh();
    if (!trace) return;
    light();
    // The answer heads the sidebar, which may be scrolled down or have this section folded.
    queueMicrotask(() => {
      const section = app.element.querySelector('.section[data-section="trace"]');
      section?.setAttribute("open", "");
      section?.parentElement.scrollTo(0, 0);
    });
  };
  const hopRow = (hop) => {
    const onclick = () => {
      app.select(app.model.tensor(hop.tensor), {
        at: hop.tensor.slice(app.model.tensor(hop.tensor).id.length),
      });
      app.valuePanel.show(hop.tensor, { element: hop.index ?? undefined });
    };
    return h(
      "button.entry.hop",
      { onclick },
      h("b", {}, hop.op_type ?? "source"),
      nameText(hop.text),
    );
  };
  const forget = () => {
    show(null);
    app.light(null);
  };
  const crossing = ({ label, call, key, index }) => {
    const cross = () =>
      app.notices.during("Tracing…", feature.request("cross", { call, key, index }));
    return h("button.primary", { onclick: () => app.attempt(cross) }, `Follow into ${label}`);
  };
  const render = () =>
    shown && [
      h("p.trace-source", {}, h("span.muted", {}, "Comes from "), wrapping(shown.source)),
      h(
        "div.actions",
        {},
        app.live && shown.before && crossing(shown.before),
        h("button.plain", { onclick: light }, `Light ${count(shown.hops.length, "hop")}`),
        h("button.plain", { onclick: forget }, "Clear"),
      ),
      h("div.hops", {}, shown.hops.map(hopRow)),
    ];

  app.sidebar.add({ id: "trace", title: "Trace", order: 5, render });
  if (feature.state.given) show(feature.state.given);
  let { call } = feature.state;
  app.on("state", () => {
    if (call === feature.state.call) return;
    call = feature.state.call;
    newest++;
    show(feature.state.given); // The earlier trace was of another call's values.
  });
  if (!app.live || !app.state.run) return;
  app.cellHint = "Click a cell to trace it";
  app.on("cell", async ({ key, index }) => {
    if (app.model.tensor(key).observed?.kind) return; // Sequences and maps have no element index.
    const turn = ++newest;
    const trace = await app.notices.during("Tracing…", feature.request("trace", { key, index }));
    if (turn === newest) show(trace);
  });
}
