// The steps of a generation, each with its token and a bar for its error. A click opens one.

import { h } from "../../dom.js";
import { numberText } from "../../format.js";
import { openCall } from "../calls/index.js";

// A bar's scale is logarithmic, from float32's rounding up to unrelated logits.
const LEAST_ERROR = 1e-7;
const MOST_ERROR = 1.4;

/**
 * @param {App} app
 * @param {Feature<"timeline">} feature
 */
export default function timeline(app, feature) {
  const { steps, bad, reference } = feature.state;
  const series = [
    { key: "error", label: "vs uncached" },
    { key: "reference_error", label: `vs ${reference}` },
  ].filter(({ key }) => steps.some((step) => step[key] !== null));
  const buttons = steps.map((step) => stepButton(app, step, series, bad));
  const strip = h("div.timeline-steps", {}, buttons);
  const legend = series.map(({ key, label }) =>
    h("span", { "data-series": key, title: label }, label),
  );
  const element = h(
    "div.timeline",
    { role: "group", "aria-label": "Steps" },
    h("div.timeline-legend", {}, h("b", {}, series.length ? "Error by step" : "Steps"), legend),
    strip,
  );

  function markOpen() {
    const open = buttons[feature.state.open];
    for (const button of buttons) button.setAttribute("aria-pressed", String(button === open));
    // Only the strip is scrolled, where `scrollIntoView` would move the notebook too.
    requestAnimationFrame(() => {
      const left = open.offsetLeft - strip.scrollLeft;
      if (left < 0 || left + open.offsetWidth > strip.clientWidth)
        strip.scrollLeft = open.offsetLeft - (strip.clientWidth - open.offsetWidth) / 2;
    });
  }

  app.toolbar.add({ id: "timeline", order: 5, render: () => element });
  app.on("state", markOpen);
  markOpen();
}

/**
 * @param {App} app
 * @param {TimelineStep} step
 */
function stepButton(app, step, series, bad) {
  const measured = series.filter(({ key }) => step[key] !== null);
  const token = step.token === null ? "failed" : tokenText(step);
  const lines = [
    `Step ${step.step}${step.step === bad ? ", the first bad one" : ""}`,
    step.token !== null && `token ${step.token}`,
    ...measured.map(({ key, label }) => `${label}: ${figure(step[key])}`),
    step.kl !== null && `KL: ${figure(step.kl)}`,
    step.agrees === false && "The reference chooses another token",
    !step.is_kept && "Its values were dropped to save memory",
  ];
  const bars = measured.map(({ key }) => {
    const bar = h("i", { "data-series": key });
    bar.style.height = `${Math.max(4, 100 * share(step[key]))}%`;
    return bar;
  });
  return h(
    "button.timeline-step",
    {
      title: lines.filter(Boolean).join("\n"),
      "aria-label": `Step ${step.step}: ${token}`,
      "data-tone": step.step === bad ? "error" : null,
      "data-differs": step.agrees === false ? "" : null,
      disabled: !(app.live && step.is_kept),
      onclick: () => openCall(app, step.step),
    },
    h("span.timeline-bars", {}, bars),
    h("span.timeline-token", {}, token),
    h("span.timeline-number", {}, String(step.step)),
  );
}

/** A line break or a blank would leave the step without a label. */
function tokenText({ token, text }) {
  return text ? JSON.stringify(text.replace(/^ (?=\S)/, "")).slice(1, -1) : String(token);
}

function figure(value) {
  return typeof value === "number" ? numberText(value, 2) : value;
}

function share(error) {
  if (typeof error !== "number") return 1;
  return Math.min(1, Math.log(error / LEAST_ERROR) / Math.log(MOST_ERROR / LEAST_ERROR));
}
