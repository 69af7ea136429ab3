// The list of findings. Clicking one lights its path.

import { fields, h, icon, prose, wrapping } from "../dom.js";
import { count, shortName } from "../format.js";
import { splitAddress } from "../model.js";
import { link } from "./links.js";

const FIRST_LISTED = 20;
const FIX_TITLES = { repair: "Repair", workaround: "Workaround" };

/** The finding that is open in each inspector, as its JSON: a new state has new objects. */
const opened = new WeakMap();

/** @param {App} app */
export function addFindings(app) {
  let listed = FIRST_LISTED;
  const showMore = () => {
    listed = Infinity;
    app.sidebar.refresh();
  };
  const render = () => {
    const { findings, findingCount, notes } = app.state;
    const remarks = notes.map((note) => h("p.muted", {}, note));
    if (!findings.length)
      return remarks.length > 0 || ranToEnd(app) ? [ranToEnd(app) && allClear(), remarks] : null;
    const rest = findingCount - Math.min(listed, findings.length);
    const more =
      listed === Infinity
        ? h("p.muted", {}, `and ${rest} more`)
        : h("button.plain", { onclick: showMore }, `Show ${rest} more`);
    return [
      findings.slice(0, listed).map((finding) => findingCard(app, finding)),
      rest > 0 && more,
      remarks,
    ];
  };
  app.sidebar.add({ id: "findings", title: "Findings", order: 10, render });
  const mark = () => app.overlays.add({ id: "findings", order: 0, nodes: findingMarks(app) });
  app.on("state", mark);
  mark();
}

function ranToEnd({ state }) {
  return state.run?.isComplete;
}

function allClear() {
  return h("p.all-clear", {}, icon("check"), "The model ran to its end.");
}

/** @param {App} app */
function findingMarks(app) {
  const failed = new Set(app.state.run?.failed);
  const marks = new Map();
  for (const { node_id, related, severity } of app.state.findings.toReversed()) {
    for (const id of [node_id, ...related].filter(Boolean)) {
      marks.set(id, { tone: severity, badge: failed.has(id) ? "failed" : "!" });
    }
  }
  for (const id of failed) {
    if (!app.model.item(id)?.children.length) marks.set(id, { tone: "error", badge: "failed" });
  }
  return Object.fromEntries(marks);
}

const idOf = (source) => source.id ?? source.name;

/**
 * The iterations in which a finding shows, as the end of an address.
 * @param {Finding} finding
 */
function iterationsOf(finding) {
  const iterations = finding.frames.map((frame) => frame.iteration).filter((at) => at !== null);
  return iterations.length ? `@${iterations.join(",")}` : "";
}

/**
 * Opens a finding in the list, selects its node, and lights the path from its sources.
 * @param {App} app
 * @param {Finding} finding
 */
export function showFinding(app, finding) {
  opened.set(app, JSON.stringify(finding));
  const { model } = app;
  const sourcesOf = (isNode) =>
    finding.sources.filter((s) => (s.kind === "node") === isNode).map(idOf);
  const nodes = [...sourcesOf(true), ...finding.related, finding.node_id].filter(Boolean);
  const constants = nodes.map((id) => model.constantsByNode.get(id)?.id).filter(Boolean);
  const tensors = [...sourcesOf(false), ...constants, ...finding.path];
  app.light({ tensors, nodes, focus: finding.node_id, tone: finding.severity });
  const subject = finding.node_id ?? tensors.findLast((id) => model.tensor(id));
  app.select(subject, { reveal: false, at: iterationsOf(finding) });
  app.sidebar.refresh();
}

/**
 * @param {App} app
 * @param {Finding} finding
 */
function findingCard(app, finding) {
  const isOpen = opened.get(app) === JSON.stringify(finding);
  const where =
    finding.node &&
    `at ${shortName(finding.node)}${finding.node.includes(finding.op_type ?? "") ? "" : ` (${finding.op_type})`}`;
  const head = h(
    "button.finding-head",
    { "aria-expanded": String(isOpen), onclick: () => showFinding(app, finding) },
    h(
      "span.finding-kind",
      {},
      finding.kind === "non_finite" ? "NaN or Inf" : finding.kind.replaceAll("_", " "),
    ),
    h("span.finding-message", {}, prose(finding.message)),
    where && h("span.finding-place", { title: finding.node }, where),
  );
  return h(
    "div.finding",
    { "data-tone": finding.severity },
    head,
    isOpen && findingBody(app, finding),
  );
}

/**
 * @param {App} app
 * @param {Finding} finding
 */
function findingBody(app, finding) {
  const { fix, frames, related } = finding;
  const part = (title, content) =>
    content && h("div.finding-part", {}, h("h4", {}, title), content);
  const inside = frames.map(({ node, iteration }) => [
    "inside",
    iteration === null ? node : `${node}, iteration ${iteration}`,
  ]);
  const outcome =
    fix?.outcome &&
    h(
      "p.outcome",
      { "data-tone": fix.kind === "repair" ? "good" : "muted" },
      fix.kind === "repair" && icon("check"),
      `Tried: ${fix.outcome}`,
    );
  const caution = fix?.loses && h("p.outcome", { "data-tone": "warning" }, `Caution: ${fix.loses}`);
  const actions = app.findingActions.entries.map((entry) =>
    app.attempt(() => entry.render(finding)),
  );
  return h(
    "div.finding-body",
    {},
    part(
      "Source",
      finding.sources.length > 0 &&
        finding.sources.map((source) => sourceButton(app, finding, source)),
    ),
    part("Cause", finding.cause && h("p", {}, prose(finding.cause))),
    part(FIX_TITLES[fix?.kind] ?? "Fix", fix && [h("p", {}, prose(fix.text)), outcome, caution]),
    part("In your code", (finding.module || finding.location) && fields(codeRows(finding))),
    actions.some(Boolean) && h("div.actions", {}, actions),
    part(
      "Evidence",
      fields([...inside, ...finding.details.map(({ label, text }) => [label, prose(text)])]),
    ),
    linkList(app, "Path", "tensor", finding.path.length > 1 ? finding.path : []),
    linkList(app, "Also breaks", "node", related),
  );
}

/**
 * The module and the line of Python that made a finding's node.
 * @param {Finding} finding
 */
function codeRows({ module, location }) {
  /** @param {CodeLocation | null | undefined} place */
  const line = (place) =>
    place &&
    h("span", { title: place.file }, [
      `${place.file.split(/[/\\]/).at(-1)}:${place.line}  `,
      place.code && h("code", {}, place.code),
    ]);
  return [
    ["module", module && wrapping(module)],
    ["line", line(location)],
    ["in", line(location?.library)],
  ];
}

/** @param {App} app */
function linkList(app, title, noun, ids) {
  if (!ids.length) return null;
  const summary = h("summary", {}, icon("chevron"), `${title}: ${count(ids.length, noun)}`);
  return h(
    "details.link-list",
    {},
    summary,
    ids.slice(0, 200).map((id) => link(app, id)),
  );
}

/**
 * A source that is one element opens the values at that element.
 * @param {App} app
 * @param {Finding} finding
 */
function sourceButton(app, finding, source) {
  const id = idOf(source);
  const onclick = () => {
    const tensor = source.kind !== "node" && app.model.tensor(id);
    app.select(tensor || id);
    const address = finding.path.find((step) => splitAddress(step).id === id) ?? id;
    if (tensor && source.index) app.valuePanel.show(address, { element: source.index });
  };
  const [named, note] = source.note
    ? [source.text.slice(0, -source.note.length - 2).trim(), source.note]
    : [source.text];
  const content = [h("span", {}, wrapping(named)), note && h("span.muted", {}, note)];
  const { model } = app;
  const isInGraph = model.tensor(id) || model.item(id) || model.constantsByNode.has(id);
  return isInGraph ? h("button.source", { onclick }, content) : h("div.source", {}, content);
}
