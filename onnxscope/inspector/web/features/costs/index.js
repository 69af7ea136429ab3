// Multiply-adds, weight bytes and activation bytes, as colorings that sum over modules.

import { compact, count } from "../../format.js";
import { link } from "../../panels/links.js";
import { totalsPanel } from "../../panels/totals.js";

const MOST_UNKNOWN = 3;

function bytesText(bytes) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(bytes / 0.9995) / 3)));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** `1.81 G`, as the `info` command writes it. */
function macsText(number) {
  return compact(number).replace(/[KMBT]$/, (unit) => ` ${{ K: "k", B: "G" }[unit] ?? unit}`);
}

const FIGURES = [
  { id: "macs", label: "multiply-adds", format: macsText },
  { id: "weight_bytes", label: "weight bytes", format: bytesText },
  { id: "activation_bytes", label: "activation bytes", format: bytesText },
];

/**
 * @param {App} app
 * @param {Feature<"costs">} feature
 */
export default function costs(app, feature) {
  /** @type {NodeCosts} */
  let counted = null;
  /** What the user has typed under Dims. */
  let typed;
  let newest = 0;

  const addOverlays = () => {
    for (const { id, label, format } of FIGURES) {
      const marks = Object.entries(counted?.[id] ?? {}).map(([node, value]) => [
        node,
        value === null ? { tone: "muted", badge: "unknown" } : { value },
      ]);
      const nodes = Object.fromEntries(marks);
      app.overlays.add({ id, label, order: 60, rollup: "sum", format, nodes, onChoose });
    }
  };
  async function onChoose() {
    const turn = ++newest;
    const reply =
      counted ?? (await app.notices.during("Counting…", feature.request("count", typed)));
    if (turn !== newest) return;
    counted = reply;
    addOverlays();
    const figure = FIGURES.find(({ id }) => id === app.overlayId);
    if (figure) app.drawer.show({ id: "costs", content: costPanel(app, counted, figure) });
  }
  const recount = () => {
    counted = null;
    if (FIGURES.some(({ id }) => id === app.overlayId)) app.attempt(onChoose);
    else if (app.drawer.id === "costs") app.drawer.close();
  };

  addOverlays();
  if (feature.state.isAskedFor) app.colorBy("macs");
  app.on("state", recount);
  app.on("dims", (dims) => {
    typed = { dims };
    recount();
  });
}

/**
 * @param {App} app
 * @param {NodeCosts} counted
 */
function costPanel(app, counted, { id, label, format }) {
  const sizes = (dims) => Object.entries(dims).map((pair) => pair.join("="));
  const [bound, assumed] = [sizes(counted.dims), sizes(counted.assumed)];
  const entries = Object.entries(counted[id]);
  const unknown = entries.filter(([, value]) => value === null).map(([n]) => app.model.item(n));
  const notes = [
    bound.length > 0 && `At ${bound.join(", ")}.`,
    assumed.length > 0 && `Assuming ${assumed.join(", ")}.`,
    ...counted.notes.slice(0, 2),
    unknown.length > 0 && [
      `Left out, as unknown, for ${count(unknown.length, "node")}:`,
      unknown.slice(0, MOST_UNKNOWN).map((item) => item && [" ", link(app, item)]),
    ],
  ];
  return totalsPanel(app, {
    title: label,
    values: Object.fromEntries(entries.filter(([, value]) => value !== null)),
    format,
    notes: id === "weight_bytes" ? [] : notes,
  });
}
