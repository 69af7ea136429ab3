// The graph as an SVG file that stands alone.

import { svg } from "../dom.js";
import { aliasesIn } from "./labels.js";
import { FONTS, textWidth } from "./text.js";

const COLORS = ["fill", "stroke"];
const OTHERS = ["stroke-width", "stroke-dasharray", "opacity", "paint-order", "stroke-linejoin"];
const OF_TEXT = ["font-family", "font-size", "font-weight", "font-style", "text-anchor"];
const MARGIN = 24;
const LINE = 15;

/** @param {Drawing} drawing */
export function svgText(drawing, background) {
  const copy = drawing.element.cloneNode(true);
  const copies = [...copy.querySelectorAll("*")];
  const plainColor = colorConverter();
  for (const [at, original] of [...drawing.element.querySelectorAll("*")].entries()) {
    const element = copies[at];
    if (original.matches(".toggle, .reach")) element.remove();
    const style = getComputedStyle(original);
    const names =
      { g: ["opacity"], title: [], text: [...OTHERS, ...OF_TEXT] }[original.tagName] ?? OTHERS;
    for (const name of names) element.setAttribute(name, style.getPropertyValue(name));
    for (const name of names.length > 1 ? COLORS : []) {
      element.setAttribute(name, plainColor(style.getPropertyValue(name)));
    }
    for (const name of ["class", "style"]) element.removeAttribute(name);
  }
  const extent = drawing.element.getBBox();
  const lines = aliasesIn(drawing.labels).map(([alias, dim]) => `${alias} = ${dim}`);
  const look = {
    style: `font: ${FONTS.small}`,
    fill: plainColor(getComputedStyle(drawing.element).color),
  };
  const legend = lines.map((line, at) =>
    svg("text", { x: extent.x, y: extent.y + extent.height + (at + 2) * LINE, ...look }, line),
  );
  extent.width = Math.max(extent.width, ...lines.map((line) => textWidth(line, FONTS.small)));
  extent.height += lines.length && (lines.length + 1) * LINE;
  const [x, y] = [extent.x - MARGIN, extent.y - MARGIN];
  const [width, height] = [extent.width + 2 * MARGIN, extent.height + 2 * MARGIN].map(Math.ceil);
  const backdrop = svg("rect", { x, y, width, height, fill: plainColor(background) });
  const root = svg(
    "svg",
    { width, height, viewBox: `${x} ${y} ${width} ${height}` },
    backdrop,
    copy,
    legend,
  );
  // XML has no way to spell most control characters, which a name may hold.
  return new XMLSerializer().serializeToString(root).replace(/[^\P{Cc}\t\n]/gu, "\ufffd");
}

/** Other programs do not read `color(srgb ...)`, which is what a mixed color computes to. */
function colorConverter() {
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const known = new Map([["none", "none"]]);
  return (color) => {
    if (!known.has(color)) {
      context.clearRect(0, 0, 1, 1);
      context.fillStyle = color;
      context.fillRect(0, 0, 1, 1);
      const [red, green, blue, alpha] = context.getImageData(0, 0, 1, 1).data;
      known.set(color, alpha ? `rgb(${red},${green},${blue})` : "none");
    }
    return known.get(color);
  };
}
