// A snapshot's note and origin in the sidebar.

import { fields, h } from "../../dom.js";

/**
 * @param {App} app
 * @param {Feature<"snapshots">} feature
 */
export default function snapshots(app, feature) {
  const render = () =>
    feature.state && [
      feature.state.note && h("p.snapshot-note", {}, feature.state.note),
      fields(feature.state.rows),
    ];
  app.sidebar.add({
    id: "snapshot",
    title: "Snapshot",
    order: feature.state?.note ? 8 : 15,
    render,
  });
}
