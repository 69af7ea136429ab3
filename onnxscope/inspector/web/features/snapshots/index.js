// A snapshot's note and origin in the sidebar, and the export menu's snapshots.

import { fields, h } from "../../dom.js";

/** @type {Array<[string, {weights: boolean, values: boolean}]>} */
const EXPORTS = [
  ["Snapshot", { weights: true, values: true }],
  ["Snapshot without weights", { weights: false, values: true }],
  ["Snapshot without any values", { weights: false, values: false }],
];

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
  if (!app.live) return;

  for (const [label, options] of EXPORTS) {
    const run = async () => {
      const file = await app.notices.during("Saving…", feature.request("export", options));
      if (file.data) app.download(file.name, file.data, "application/octet-stream");
      else app.notices.show(`Too large to download here, so it was saved as ${file.path}`);
    };
    app.exports.add({ label, run });
  }
}
