// A node's Python source: its line, the lines around it, and the calls that led there.

import { h, icon, replace } from "../../dom.js";

/**
 * @param {App} app
 * @param {Feature<"sources">} feature
 */
export default function sources(app, feature) {
  /** @type {Map<Item["line"], Excerpt | null>} Layers share their lines, so each is read once. */
  const read = new Map();
  /** @param {Partial<Selected>} selection */
  const render = ({ item }) => {
    const line = item?.line;
    if (!line) return null;
    const element = h("div");
    const show = () => replace(element, codeOf(line, line.excerpt ?? read.get(line)));
    show();
    if (app.live && !line.excerpt && !read.has(line)) {
      feature.request("excerpt", { node: item.id }).then(
        (excerpt) => read.set(line, excerpt) && show(),
        () => {}, // Without Python, the recorded line is all there is.
      );
    }
    const callers = line.callers.map((frame) => [placeOf(frame), codeOf(frame)]);
    const summary = h("summary", {}, icon("chevron"), "Called from");
    return [
      element,
      placeOf(line),
      callers.length > 0 && h("details.callers", {}, summary, callers),
    ];
  };
  app.details.add({ id: "source", title: "Source", order: 45, render });
}

/** @param {SourceLine} frame */
function placeOf({ file, line, function: name }) {
  const place = `${file.split(/[/\\]/).at(-1)}:${line}`;
  return h("div.muted", { title: file }, name ? `${place}, in ${name}` : place);
}

/**
 * @param {SourceLine} frame
 * @param {Excerpt} [excerpt]
 */
function codeOf(frame, excerpt) {
  if (!excerpt) return frame.code && h("pre.code", {}, frame.code);
  const { first, lines } = excerpt;
  const indent = Math.min(...lines.filter((text) => text.trim()).map((text) => text.search(/\S/)));
  const rows = lines.map((text, at) =>
    h(
      "div",
      { "aria-current": first + at === frame.line && "true" },
      h("span.muted", {}, first + at),
      h("span", { style: `--indent: ${Math.max(0, text.search(/\S/) - indent)}` }, text.trim()),
    ),
  );
  return h("div.code.excerpt", {}, rows);
}
