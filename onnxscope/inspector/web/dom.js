// Builds elements. Strings always become text, so a model's names can never be markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

/**
 * `h("button.quiet", { onclick }, "Fit")`. Children may be nested lists; falsy ones are skipped.
 * @returns {any}
 */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = fill(document.createElement(tag || "div"), properties, children);
  element.classList.add(...classes.filter(Boolean));
  return element;
}

/** @returns {any} */
export function svg(tag, properties = {}, ...children) {
  return fill(document.createElementNS(SVG, tag), properties, children);
}

export function replace(element, ...children) {
  element.replaceChildren(...present(children));
}

const ICONS = {
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.5 10.5l3.5 3.5",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 5.5v-3h3M10.5 2.5h3v3M13.5 10.5v3h-3M5.5 13.5h-3v-3M6 6h4v4h-4z",
  fullscreen: "M9.5 2.5h4v4M13.5 2.5l-4 4M6.5 13.5h-4v-4M2.5 13.5l4-4",
  download: "M8 2.5v8M5 7.5l3 3l3-3M3 13.5h10",
  close: "M4 4l8 8M12 4l-8 8",
  chevron: "M6 4l4 4l-4 4",
  collapse: "M5 2.5l3 3l3-3M5 13.5l3-3l3 3M3 8h10",
  grid: "M2.5 2.5h11v11h-11zM2.5 8h11M8 2.5v11",
  up: "M8 13v-10M4 7l4-4l4 4",
  down: "M8 3v10M4 9l4 4l4-4",
  theme: "M8 2.5a5.5 5.5 0 1 0 5.5 6.5a4.5 4.5 0 0 1-5.5-6.5",
  help: "M5.7 6a2.3 2.3 0 1 1 3.3 2.1c-.7.4-1 .8-1 1.7M8 12.5v.1",
  check: "M3 8.5l3.5 3.5l6.5-7.5",
};

/** A 16-pixel icon, by its name above or as path data. */
export function icon(name) {
  const properties = { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" };
  return svg("svg", properties, svg("path", { d: ICONS[name] ?? name }));
}

export function iconButton(name, title, onclick) {
  return h("button.icon-button", { title, "aria-label": title, onclick }, icon(name));
}

/** A drop-down of `[value, text]` pairs. `onchange` gets the value itself, of whatever type. */
export function select(label, options, chosen, onchange) {
  const changed = (event) => onchange(options[event.target.selectedIndex][0]);
  const entries = options.map(([value, text]) => h("option", { selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: changed }, entries);
}

/** Labeled lines, from `[label, content]` pairs. Falsy pairs and empty contents are skipped. */
export function fields(rows) {
  const shown = rows.filter((row) => row && (row[1] || row[1] === 0));
  return (
    shown.length > 0 &&
    h(
      "dl.fields",
      {},
      shown.map(([a, b]) => [h("dt", {}, a), h("dd", {}, b)]),
    )
  );
}

/** One line that is shortened from the left, where names are least telling. */
export function nameText(text) {
  return h("span.name", { title: text }, h("bdi", {}, text));
}

/** Text whose long names may wrap after a slash, a dot or an underscore. */
export function wrapping(text) {
  return text.split(/(?<=\w[/._])(?=[a-z])/i).map((part, at) => [at > 0 && h("wbr"), part]);
}

/** A sentence from Python, which marks a name or a command with backticks. */
export function prose(text) {
  // Only a name too long for a line may break. `input_names` moves to the next line whole.
  const plain = (part) => part.split(/(\S{24,})/).map((run, at) => (at % 2 ? wrapping(run) : run));
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : plain(part)));
}
