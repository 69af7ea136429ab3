// A finding whose fix was verified offers to save the repaired model.

import { h, replace } from "../../dom.js";

/**
 * @param {App} app
 * @param {Feature<"repairs">} feature
 */
export default function repairs(app, feature) {
  if (!app.live) return;
  const name = h("input", { type: "text", "aria-label": "File for the repaired model" });
  const outcome = h("div.repairs-outcome", { role: "status" });
  const button = h("button.primary", { type: "submit" }, "Save the repaired model");

  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      const request = feature.request("save", { filename: name.value });
      const saved = await app.notices.during("Repairing and verifying…", request);
      replace(outcome, [
        h("p", { "data-tone": "good" }, `Saved ${saved.path}`),
        saved.changes.map((text) => h("p", {}, `Changed: ${text}.`)),
        saved.notes.map((text) => h("p", {}, text)),
        saved.verification.map((text) => h("p.muted", {}, `Verified: ${text}.`)),
      ]);
    } catch (error) {
      replace(outcome, h("p", { "data-tone": "error" }, error.message));
    } finally {
      button.disabled = false;
    }
  }

  const form = h("form.repairs", { onsubmit }, name, button, outcome);
  app.findingActions.add({
    render({ fix }) {
      if (!fix?.verified || !feature.state?.actions.includes(fix.edits[0]?.action)) return null;
      name.value ||= feature.state.filename;
      return form;
    },
  });
}
