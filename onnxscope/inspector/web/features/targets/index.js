// Pick an importer: its blockers are marked on the graph, and listed.

import { fields, h, icon, prose, select } from "../../dom.js";
import { count } from "../../format.js";
import { showFinding } from "../../panels/findings.js";

const BADGES = {
  operator: "missing",
  static_shape: "shape",
  known_shape: "shape",
  known_rank: "rank",
  dynamic_dim: "dim",
  constant_input: "constant",
};
const FATES = { gone: "gone once prepared", fewer: "fewer once prepared" };

const nodesOf = (blocker) => [blocker.node_id, ...blocker.related].filter(Boolean);

/**
 * @param {App} app
 * @param {Feature<"targets">} feature
 */
export default function targets(app, feature) {
  const { names, given, isRecorded } = feature.state;
  if (!app.live && !isRecorded) {
    const render = () => [
      h(
        "p.muted",
        {},
        "This model is too large to check for every importer unasked. Save the page with a check in it:",
      ),
      h("pre.code", {}, 'onnxscope.save(onnxscope.check(model, target="NAME"), "page.html")'),
      h("p.muted", {}, `The targets are ${names.join(", ")}.`),
    ];
    app.sidebar.add({ id: "target", title: "Target", order: 95, render });
    return;
  }
  let [wanted, shown, opened] = [given?.name ?? null, given, null];

  const show = (result) => {
    [shown, opened] = [result, null];
    app.overlays.add({ id: "blockers", order: 1, nodes: marksOf(result?.blockers ?? []) });
    app.sidebar.add({ id: "target", title: "Target", order: given ? 15 : 80, render });
  };
  async function choose(target) {
    wanted = target;
    if (opened) app.light(null);
    const reply = target && feature.request("blockers", { target });
    try {
      const result = reply && (await app.notices.during(`Checking for ${target}…`, reply));
      if (wanted === target) show(result);
    } catch (error) {
      wanted = shown?.name ?? null;
      app.sidebar.refresh();
      throw error;
    }
  }
  const open = (blocker) => {
    opened = blocker;
    showFinding(app, blocker);
  };
  function render() {
    const options = [[null, "Check for an importer…"], ...names.map((name) => [name, name])];
    const menu = select("Target", options, wanted, (name) => app.attempt(() => choose(name)));
    const list = shown?.blockers.map((blocker) => blockerCard(blocker, blocker === opened, open));
    return h("div.target", {}, menu, shown && [verdict(shown), list, footer(app, shown)]);
  }
  show(given);
  if (given?.blockers.length && !app.selection) open(given.blockers[0]);
}

/** Errors come first in the list, and so win where a node has several blockers. */
function marksOf(blockers) {
  const marks = blockers.toReversed().flatMap((blocker) => {
    const mark = { tone: blocker.severity, badge: BADGES[blocker.rule] ?? blocker.rule };
    return nodesOf(blocker).map((id) => [id, mark]);
  });
  return Object.fromEntries(marks);
}

function verdict({ blockers, basis, dims }) {
  const errors = blockers.filter((blocker) => blocker.severity === "error").length;
  const tally = [
    errors > 0 && count(errors, "blocker"),
    blockers.length > errors && count(blockers.length - errors, "warning"),
  ];
  const bound = dims.length ? `, with ${dims.join(", ")}` : "";
  return h(
    "div",
    {},
    blockers.length
      ? h("b", {}, tally.filter(Boolean).join(", "))
      : h("p.all-clear", {}, icon("check"), "No blocker found."),
    h("p.muted", {}, `${basis[0].toUpperCase()}${basis.slice(1)}${bound}.`),
  );
}

function blockerCard(blocker, isOpen, open) {
  const nodes = nodesOf(blocker).length;
  const facts = [nodes > 0 && count(nodes, "node"), FATES[blocker.prepared]];
  const isMissing = blocker.rule === "operator" && !isOpen;
  const head = h(
    "button.finding-head",
    { "aria-expanded": String(isOpen), onclick: () => open(blocker) },
    h(
      "span.blocker-line",
      {},
      h("span.finding-kind", {}, isMissing ? `${blocker.op_type} is missing` : titleOf(blocker)),
      h("span.finding-place", {}, facts.filter(Boolean).join(" · ")),
    ),
    !isMissing && h("span.finding-message", {}, prose(blocker.message)),
  );
  const rows = [
    ["at", blocker.node],
    ["cause", blocker.cause],
    ...blocker.details.map(({ label, text }) => [label, text]),
    ["fix", blocker.fix?.text],
    ["tried", blocker.fix?.outcome],
  ];
  const body = isOpen && fields(rows.map(([label, text]) => [label, text && prose(text)]));
  return h(
    "div.finding.blocker",
    { "data-tone": blocker.severity },
    head,
    body && h("div.finding-body", {}, body),
  );
}

const titleOf = (blocker) => blocker.rule.replace("_", " ");

/** @param {App} app */
function footer(app, { name, prepare, checklist }) {
  const save = () => app.download(`${name}-checklist.md`, checklist, "text/markdown");
  return [
    prepare && [h("pre.code", {}, prepare.command), h("p.muted", {}, `That ${prepare.text}.`)],
    h("div.actions", {}, h("button.plain", { onclick: save }, "Save a checklist")),
  ];
}
