// The export menu's files: snapshots, offline pages, and one tensor as `.npy`.

import { addressOf } from "../../model.js";
import { storedNpy } from "./npy.js";

const CONTENTS = {
  "": { weights: true, values: true },
  " without weights": { weights: false, values: true },
  " without any values": { weights: false, values: false },
};

/**
 * @param {App} app
 * @param {Feature<"exports">} feature
 */
export default function exportFiles(app, feature) {
  /** @param {Promise<Download>} making */
  const save = async (making) => {
    const { name, data, path } = await app.notices.during("Saving…", making);
    if (data) app.download(name, data);
    else
      app.notices.show(`Too large to download here, so it was saved as ${path}`, { tone: "good" });
  };
  const saveTensor = async () => {
    const { key, item } = await chosenTensor(app);
    await save(app.live ? feature.request("tensor", { key, item }) : storedNpy(app, key, item));
  };
  app.exports.add({ id: "npy", order: 20, label: "Tensor as .npy", run: saveTensor });
  if (!app.live) return;

  for (const [kind, noun] of /** @type {const} */ ([
    ["page", "Offline page"],
    ["snapshot", "Snapshot"],
  ])) {
    for (const [without, contents] of Object.entries(CONTENTS)) {
      app.exports.add({ label: noun + without, run: () => save(feature.request(kind, contents)) });
    }
  }
}

/**
 * The tensor in the values panel, or else the selected one.
 * @param {App} app
 */
async function chosenTensor(app) {
  if (app.valuePanel.isOpen) return app.valuePanel.shown;
  const { item, tensor = item?.writes[0], at } = app.selection ?? {};
  if (!tensor) throw new Error("Select a node or a tensor first, or open its values.");
  return { key: await app.values.locate(addressOf(tensor, at)), item: 0 };
}
