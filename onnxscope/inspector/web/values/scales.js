// Color scales, and the legend that explains one.

import { h } from "../dom.js";
import { numberText } from "../format.js";

// All are safe for color-blind readers: viridis, and blue to orange through the background.
const VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const DIVERGING = {
  dark: ["#9ecbff", "#3b76c4", "#22262e", "#bd6a1c", "#ffc887"],
  light: ["#17468f", "#6aa3d8", "#f6f6f4", "#f0a24e", "#9c4400"],
};

/**
 * A scale over finite numbers. It is centered on zero if they have both signs, or if `diverging`.
 * @param {App} app
 * @param {number[]} numbers
 */
export function colorScale(app, numbers, diverging = false) {
  const low = numbers.reduce((a, b) => Math.min(a, b), numbers[0] ?? 0);
  const high = numbers.reduce((a, b) => Math.max(a, b), numbers[0] ?? 0);
  if (diverging || (low < 0 && high > 0)) {
    const reach = Math.max(-low, high) || 1;
    return { low: -reach, high: reach, colors: DIVERGING[app.isDark ? "dark" : "light"] };
  }
  if (low < high) return { low, high, colors: VIRIDIS };
  return { low: Math.min(0, low), high: Math.max(0, high) || (low ? 0 : 1), colors: VIRIDIS };
}

export function legend({ low, high, colors }) {
  const ends = (digits) => [low, high].map((end) => numberText(end, digits));
  const [from, to] = [3, 6, 9].map(ends).find(([a, b]) => a !== b) ?? ends(17);
  const bar = h("span.scale-bar", { style: `background: linear-gradient(90deg, ${colors})` });
  return h("span.scale", {}, from, bar, to);
}
