// Loads the installed plotly's JavaScript on first use, and gives plots the inspector's look.

const DOUBLE_CLICK_MS = 350;

/**
 * Resolves to plotly. One copy serves every inspector in the page.
 * @param {App} app
 */
export function loadPlotly(app) {
  if (globalThis.onnxscopePlotly) return Promise.resolve(globalThis.onnxscopePlotly);
  app.plotlyLoading ??= app.notices.during("Loading plotly…", load(app)).finally(() => {
    app.plotlyLoading = null;
  });
  return app.plotlyLoading;
}

/** @param {App} app */
async function load(app) {
  const source = await app.host.request("values", "plotly", {});
  if (globalThis.onnxscopePlotly) return globalThis.onnxscopePlotly;
  // plotly exports nothing, and overwrites the global that the notebook's own figures may use.
  const before = "const hostPlotly = globalThis.Plotly;\n";
  const after =
    "\n;globalThis.onnxscopePlotly = globalThis.Plotly; globalThis.Plotly = hostPlotly;";
  const url = URL.createObjectURL(new Blob([before, source, after], { type: "text/javascript" }));
  await import(url).finally(() => URL.revokeObjectURL(url));
  return globalThis.onnxscopePlotly;
}

/**
 * A color of the current theme, such as "accent" or "error".
 * @param {App} app
 */
export function themeColor(app, name) {
  return getComputedStyle(app.element).getPropertyValue(`--${name}`).trim();
}

/** plotly reads tags in its text, so escape any name from a model with this. */
export function plotText(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const observers = new WeakMap();

/**
 * Draws or updates a plot that follows its element's size. Call `removePlot` when done with it.
 * @param {App} app
 */
export async function plot(app, element, traces, layout = {}) {
  const plotly = await loadPlotly(app);
  if (!element.isConnected) return;
  const color = (name) => themeColor(app, name);
  const axis = { gridcolor: color("line"), zeroline: false, automargin: true };
  const themed = {
    margin: { l: 44, r: 12, t: 10, b: 34 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(app.element).fontFamily, size: 11, color: color("muted") },
    hoverlabel: {
      bgcolor: color("surface"),
      bordercolor: color("line-strong"),
      font: { color: color("text") },
    },
    showlegend: false,
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
  const config = {
    displayModeBar: false,
    showSendToCloud: false,
    displaylogo: false,
    showTips: false,
    doubleClick: "reset",
    doubleClickDelay: DOUBLE_CLICK_MS,
  };
  await plotly.react(element, traces, themed, { ...config, ...layout.config });
  if (observers.has(element)) return;
  const resize = () =>
    element.clientWidth && element.layout && plotly.Plots.resize(element).catch(() => {});
  observers.set(element, new ResizeObserver(resize));
  observers.get(element).observe(element);
}

/**
 * Calls `pick` with a clicked point's `customdata`, unless the click was part of a double-click.
 * @param {ValueView} view
 */
export function onSingleClick(view, element, pick) {
  let [timer, wasDouble] = [0, false];
  const cancel = (isDouble) => {
    clearTimeout(timer);
    wasDouble = isDouble;
  };
  element.addEventListener("pointerdown", () => cancel(false));
  element.on("plotly_doubleclick", () => cancel(true));
  element.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (!customdata || wasDouble) return;
    timer = setTimeout(() => view.app.attempt(() => pick(customdata)), DOUBLE_CLICK_MS);
  });
  view.onRemove(() => cancel(false));
}

export function removePlot(element) {
  observers.get(element)?.disconnect();
  if (observers.delete(element)) globalThis.onnxscopePlotly.purge(element);
}
