// The calls of a recording, by model. A click opens that call's graph and values.

import { fields, h, wrapping } from "../../dom.js";
import { count } from "../../format.js";
import { showFinding } from "../../panels/findings.js";

const MOST_ELSEWHERE = 8;

/**
 * Opens the call with this index. If it is another model's, the inspector starts anew.
 * @param {App} app
 */
export function openCall(app, index) {
  const request = () => app.host.request("calls", "open", { index });
  return app.attempt(() => app.notices.during("Making the call again…", request()));
}

/**
 * @param {App} app
 * @param {Feature<"calls">} feature
 */
export default function calls(app, feature) {
  const { models } = feature.state;
  const places = new Map(
    models.flatMap((model) => model.calls.map(([index, step]) => [index, { model, step }])),
  );
  function nameOf(index) {
    const { model, step } = places.get(index);
    const isOwn = model === places.get(feature.state.open).model;
    return isOwn ? `step ${step}` : wrapping(`step ${step} of ${model.name}`);
  }
  function callLink(index) {
    if (!places.has(index)) return "a call that was dropped";
    const onclick = () => openCall(app, index);
    return app.live ? h("button.call-link", { onclick }, nameOf(index)) : nameOf(index);
  }
  // They are made once, so that a long list keeps its place and the focus.
  const lists = models.map((model) => modelList(app, model));
  const steps = lists.flatMap((list) => [...list.querySelectorAll("button")]);

  function render() {
    const { open, line, links, elsewhere } = feature.state;
    for (const step of steps) step.setAttribute("aria-pressed", String(step.value === `${open}`));
    requestAnimationFrame(() => bringIntoView(steps.find((step) => step.value === `${open}`)));
    const origins = [...new Set(links.map(([, call]) => call))];
    const rest = elsewhere.length - MOST_ELSEWHERE;
    return [
      lists,
      fields([
        ["line", line && h("code.call-line", { title: line }, line)],
        ["fed by", origins.length > 0 && origins.map((call) => h("div", {}, callLink(call)))],
      ]),
      elsewhere
        .slice(0, MOST_ELSEWHERE)
        .map(({ call, severity, message }) =>
          h("div.call-finding", { "data-tone": severity }, h("div", {}, callLink(call)), message),
        ),
      rest > 0 && h("p.muted", {}, `and ${count(rest, "more finding")}`),
      !app.live && h("p.muted", {}, "A page holds one call. Save a snapshot to open the others."),
    ];
  }

  app.sidebar.add({ id: "calls", title: "Calls", order: 5, render });
  app.tensorRows.add({
    rows(tensor) {
      const link = feature.state.links.find(([input]) => input === tensor.id);
      return link ? [["fed", [wrapping(link[2]), " of ", callLink(link[1])]]] : [];
    },
  });
  let shown = feature.state.open;
  app.on("state", () => {
    if (shown === feature.state.open) return;
    shown = feature.state.open;
    const [first] = app.state.findings;
    if (first?.severity === "error") showFinding(app, first);
    else app.light(null);
  });
}

/**
 * @param {App} app
 * @param {CalledModel} model
 */
function modelList(app, { name, total, calls }) {
  const steps = calls.map(([index, step, severity, status, fed], at) => [
    step > (calls[at - 1]?.[1] ?? -1) + 1 && h("span.muted", { title: "Dropped calls" }, "…"),
    h(
      "button.call",
      {
        value: String(index),
        title: `${status}\n${fed}`,
        "aria-label": `Step ${step} of ${name}: ${status}`,
        "data-tone": severity ?? (status === "ran" ? null : "error"),
        disabled: !app.live,
        onclick: () => openCall(app, index),
      },
      String(step),
    ),
  ]);
  const heading = h(
    "h4",
    {},
    h("span", { title: name }, name),
    h("span.muted", {}, count(total, "call")),
  );
  return h("div.called-model", {}, heading, h("div.call-steps", {}, steps));
}

/** It scrolls only the list, where `scrollIntoView` would move the notebook too. */
function bringIntoView(step) {
  const list = step?.parentElement;
  if (list) list.scrollTop = step.offsetTop - (list.clientHeight - step.offsetHeight) / 2;
}
