// The right column: all that is known about the selection, or with none about the model.

import { fields, h, icon, replace, wrapping } from "../dom.js";
import { compact, count } from "../format.js";
import { captionOf } from "../graph/cards.js";
import { familyOf } from "../graph/families.js";
import { isTerminal } from "../model.js";
import { link } from "./links.js";
import { operandCard } from "./operands.js";

const MOST_LISTED = 12;
const LONGEST_OPEN_NOTE = 200;
const KINDS = {
  initializer: "Weight",
  constant: "Constant",
  input: "Input",
  computed: "Tensor",
  missing: "Missing",
};
const BOXES = {
  module: "Module",
  repeat: "Repeated layers",
  group: "Automatic group",
  body: "Body",
};

/** @param {App} app */
export function detailsPanel(app) {
  const element = h("div.details-panel");
  let shown;
  app.on("selection state", () => app.emitSoon("details"));
  app.on("scene", () => app.selection?.item?.children.length && app.emitSoon("details"));
  app.on("details", () => {
    const { selection } = app;
    const describe = !selection
      ? aboutModel
      : selection.tensor
        ? aboutTensor
        : selection.item.op
          ? aboutNode
          : aboutBox;
    const [head, ...own] = describe(app, selection ?? {});
    const added = app.details.entries.map(({ title, order = 50, render }) => ({
      order,
      element: section(
        title,
        app.attempt(() => render(selection ?? {})),
      ),
    }));
    const between = (low, high) =>
      added.filter(({ order }) => low <= order && order < high).map((a) => a.element);
    const scrollTop = shown === selection ? element.scrollTop : 0;
    replace(element, head, between(-Infinity, 50), own, between(50, Infinity));
    element.scrollTop = scrollTop;
    shown = selection;
  });
  app.emitSoon("details");
  return element;
}

function section(title, content) {
  const isEmpty = !content || (Array.isArray(content) && !content.flat().some(Boolean));
  return (
    !isEmpty && h("div.section", { "data-section": title }, title && h("h3", {}, title), content)
  );
}

function header(title, kind, id, ...rest) {
  return h(
    "div.details-head",
    {},
    h("h2", {}, title, kind),
    id && h("div.full-name", {}, wrapping(id)),
    rest,
  );
}

const tag = (text, tone) => h("span.tag", { "data-tone": tone }, text);

/** @param {App} app */
function reachButtons(app, ...others) {
  const button = (direction, name, text) =>
    h(
      "button.plain",
      { title: `Light all ${direction}`, onclick: () => app.lightReach(direction) },
      icon(name),
      text,
    );
  return h(
    "div.actions",
    {},
    others,
    button("upstream", "up", "Upstream"),
    button("downstream", "down", "Downstream"),
  );
}

/** The first few, and a button for the rest. */
function listed(entries, render) {
  const rest = entries.slice(MOST_LISTED);
  const onclick = () => more.replaceWith(...rest.map(render));
  const more = h("button.plain", { onclick }, `Show ${rest.length} more`);
  return [entries.slice(0, MOST_LISTED).map(render), rest.length > 0 && more];
}

/** @param {App} app */
function operands(app, tensors, roles = [], at = "") {
  const present = [...tensors]
    .map((tensor, position) => ({ tensor, role: roles[position] }))
    .filter((o) => o.tensor);
  return listed(present, ({ tensor, role }) => operandCard(app, tensor, { role, at }));
}

/**
 * @param {App} app
 * @param {Item} item
 */
function expandButton(app, item) {
  const [name, title] = app.graph.scene.open.has(item) ? ["minus", "Collapse"] : ["plus", "Expand"];
  const properties = { title, "aria-label": title, onclick: () => app.graph.toggle(item) };
  return item.children.length > 0 && h("button.plain", properties, icon(name));
}

/**
 * @param {App} app
 * @param {Partial<Selected>} selection
 */
function aboutNode(app, { item, at }) {
  const { op } = item;
  const { run } = app.state;
  const status = run?.failed.includes(item.id)
    ? tag("failed", "error")
    : run?.notRun.includes(item.id) &&
      tag(run.isComplete || run.failed.length ? "did not run" : "not run yet");
  const title = [h("span.dot", { "data-family": familyOf(op) }), op.type];
  const about = [
    op.summary && h("p.muted", {}, op.summary),
    h("p.muted", {}, `${op.domain || "ai.onnx"}, opset ${op.opset ?? "unknown"}`),
  ];
  return [
    header(
      title,
      [status, at && tag(`iteration ${at.slice(1)}`)],
      item.id,
      reachButtons(app, expandButton(app, item)),
    ),
    section("Attributes", fields(op.attributes.map(([name, text]) => [name, text || '""']))),
    section("Inputs", operands(app, item.reads, op.inputs, at)),
    section("Outputs", operands(app, item.writes, op.outputs, at)),
    section("Metadata", noteList(item.notes ?? [])),
    section("Operator", about),
  ];
}

/**
 * @param {App} app
 * @param {Partial<Selected>} selection
 */
function aboutTensor(app, { tensor, at }) {
  const nodes = (items) => {
    const ops = items.filter((item) => item.op);
    return listed(ops, (item) =>
      h("div.neighbor", {}, h("b", {}, item.op.type), link(app, item, { at })),
    );
  };
  const isOutput = tensor.readers.some((item) => item.kind === "output" && !item.writes.length);
  const isOverridden = app.state.run?.overridden.includes(tensor.id + at);
  const disagrees =
    tensor.declared && tensor.observed && tensor.declared.text !== tensor.observed.text;
  return [
    header(
      isOutput ? "Output" : KINDS[tensor.kind],
      isOverridden && tag("overridden", "warning"),
      tensor.id + at,
      reachButtons(app),
    ),
    section("Value", [
      operandCard(app, tensor, { at, isLink: false }),
      disagrees && !app.tensorRows.entries.length && fields([["declared", tensor.declared.text]]),
    ]),
    section(
      "Made by",
      tensor.constantNode ? h("div.full-name", {}, tensor.constantNode) : nodes(tensor.writers),
    ),
    section("Read by", nodes(tensor.readers)),
  ];
}

/**
 * @param {App} app
 * @param {Partial<Selected>} selection
 */
function aboutBox(app, { item }) {
  const { reads, writes } = app.graph.scene.boundary(item);
  const caption = h("p.muted", {}, `${BOXES[item.kind]} · ${captionOf(item, app.model)}`);
  return [
    header(
      item.label,
      null,
      item.kind !== "group" && item.id,
      caption,
      item.isRecovered && h("p.muted", {}, "Guessed from names. The file records no such module."),
      reachButtons(app, expandButton(app, item)),
    ),
    section("Inputs", operands(app, reads)),
    section("Outputs", operands(app, writes)),
    section("Ops", opCounts(app, item)),
  ];
}

/** @param {App} app */
function aboutModel(app) {
  const { model } = app;
  const ends = (kind) => {
    const terminals = model.items.filter((item) => item.kind === kind && isOutermost(item));
    return listed(terminals, (item) => {
      const tensor = model.tensorsById.get(item.id);
      return h("div.operand-card", {}, link(app, item), interfaceType(tensor, kind));
    });
  };
  const size = `${count(model.nodeCount, "node")} · ${compact(model.parameterCount(model.root))} params`;
  return [
    header(model.name, null, null, h("p.muted", {}, size), fields(Object.entries(model.about))),
    section("Description", noteList(model.notes.filter((note) => !note.name))),
    section("Inputs", ends("input")),
    section("Outputs", ends("output")),
    section("Metadata", noteList(model.notes.filter((note) => note.name))),
    section("Ops", opCounts(app, model.root)),
    section("This page", app.state.pageNote && h("p.muted.page-note", {}, app.state.pageNote)),
  ];
}

/** @param {Note[]} notes */
function noteList(notes) {
  return listed(notes, ({ name, text, length }) => {
    const label = name && h("span.muted", {}, wrapping(name));
    if (length <= LONGEST_OPEN_NOTE) return h("div.model-note", {}, label, h("span", {}, text));
    const cut =
      length > [...text].length && h("p.muted", {}, `… ${count(length, "character")} in all`);
    const summary = h(
      "summary",
      {},
      icon("chevron"),
      label,
      h("span.note-start", {}, text.slice(0, LONGEST_OPEN_NOTE)),
    );
    return h("details.model-note", {}, summary, h("pre.code", {}, text), cut);
  });
}

/**
 * An input's declaration is a rule that onnxruntime enforces. An output's is only a claim.
 * @param {Tensor} tensor
 */
function interfaceType({ declared, inferred, observed, isMisdeclared }, kind) {
  const line = (...parts) => h("div.type-text", {}, parts);
  if (!declared) return line((observed ?? inferred)?.text);
  if (kind === "input" || declared.text === inferred?.text) return line(declared.text);
  const how = (word) => h("span.muted", {}, `${word} `);
  const [word, known] = inferred?.shape ? ["inferred", inferred] : ["observed", observed];
  return [
    known && line(how(word), known.text),
    line(how("declared"), declared.text, isMisdeclared && [" ", tag("wrong", "warning")]),
  ];
}

/** @param {Item} item */
function isOutermost(item) {
  return (
    !item.parent.parent ||
    (item.parent.children.every(isTerminal) && !item.parent.parent.parent && !item.parent.op)
  );
}

/** @param {App} app */
function opCounts(app, box) {
  const counts = new Map();
  for (const { op } of app.model.within(box).filter((item) => item.op)) {
    counts.set(op.type, { op, number: (counts.get(op.type)?.number ?? 0) + 1 });
  }
  const sorted = [...counts.values()].sort((a, b) => b.number - a.number);
  const row = ({ op, number }) =>
    h(
      "div.op-count",
      { "data-family": familyOf(op), style: `--share: ${number / sorted[0].number}` },
      h("span", {}, op.type),
      h("span.share-bar"),
      h("span.muted", {}, number.toLocaleString("en")),
    );
  return listed(sorted, row);
}
