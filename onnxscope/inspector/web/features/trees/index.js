// A tree ensemble's outputs: the path that a row took through each tree.

import { fields, h } from "../../dom.js";
import { count } from "../../format.js";

const TREES_AT_ONCE = 100;
const MOST_FEATURES = 5;

/**
 * @param {App} app
 * @param {Feature<"trees">} feature
 */
export default function trees(app, feature) {
  app.valueViews.add({
    id: "trees",
    label: "Trees",
    order: 15,
    isFitted: true,
    compares: true,
    applies: ({ summary }) => summary.meaning?.trees,
    axes: ({ summary }) => [...summary.shape.keys()].slice(1),
    render: (element, view, sides = []) => showPaths(element, view, feature, sides.length > 1),
  });
}

/**
 * @param {ValueView} view
 * @param {Feature<"trees">} feature
 */
async function showPaths(element, view, feature, compares) {
  const row = view.index[0] ?? 0;
  const { trees } = await feature.request("paths", { key: view.key, row, compares });
  const differing = trees.filter((paths) => paths.length > 1 && partingOf(paths) >= 0);
  const ordered = [...new Set([...differing, ...trees])];
  const body = h("tbody");
  const more = h("button.plain", { onclick: () => extend() }, "Show more trees");
  let shown = 0;
  const extend = () => {
    body.append(...ordered.slice(shown, shown + TREES_AT_ONCE).flatMap(linesOf));
    shown += TREES_AT_ONCE;
    if (shown >= ordered.length) more.remove();
  };
  const head = h(
    "tr",
    {},
    ["tree", "leaf", "path"].map((text) => h("th", {}, text)),
  );
  const table = h("table.ranking.tree-paths", {}, h("thead", {}, head), body);
  const notes = [
    `row ${row}, through ${count(trees.length, "tree")}`,
    compares && `${differing.length.toLocaleString("en")} went otherwise in the reference`,
  ];
  const note = h("div.map-note", {}, notes.filter(Boolean).join(" · "));
  element.append(h("div.table-view", {}, h("div.table-scroll", {}, table, more), note));
  extend();

  const tests = Map.groupBy(
    trees.flatMap(([path]) => path.steps),
    (step) => step.feature,
  );
  const busiest = [...tests.values()].sort((a, b) => b.length - a.length).slice(0, MOST_FEATURES);
  const tested = (steps) => [
    `x[${steps[0].feature}]`,
    `${steps[0].value}, ${count(steps.length, "test")}`,
  ];
  view.addControls(fields(busiest.map(tested)));
}

/**
 * The first step at which two paths part; their length if only the leaf differs; or else -1.
 * @param {TreePath[]} paths
 */
function partingOf([ours, theirs]) {
  const isAlike = (step, other) => step.feature === other?.feature && step.turn === other.turn;
  const at = ours.steps.findIndex((step, place) => !isAlike(step, theirs.steps[place]));
  const endsAlike = ours.leaf === theirs.leaf && ours.steps.length === theirs.steps.length;
  return at >= 0 || endsAlike ? at : ours.steps.length;
}

/** @param {TreePath[]} paths */
function linesOf(paths) {
  const parting = paths.length > 1 ? partingOf(paths) : -1;
  const step = ({ feature, value, test }, at) =>
    h(
      "span.tree-step",
      { "data-tone": at === parting && "error" },
      h("b", {}, `x[${feature}]`),
      ` ${value} ${test}`,
    );
  const line = ({ tree, steps, leaf }, side) =>
    h(
      "tr",
      {},
      h("td.number.muted", {}, side ? "reference" : tree),
      h("td", { "data-tone": parting >= 0 && "error" }, leaf),
      h("td.tree-steps", {}, steps.map(step)),
    );
  return (parting >= 0 ? paths : paths.slice(0, 1)).map(line);
}
