// Measures and shortens the graph's text. These fonts must match styles/graph.css.

const FAMILY = 'Inter, system-ui, -apple-system, "Segoe UI", sans-serif';
export const FONTS = { title: `600 12px ${FAMILY}`, small: `10.5px ${FAMILY}` };

const context = document.createElement("canvas").getContext("2d");
const widths = new Map();

export function textWidth(text, font) {
  const key = font[0] + text;
  if (!widths.has(key)) {
    context.font = font;
    widths.set(key, Math.ceil(context.measureText(text).width));
  }
  return widths.get(key);
}

/** The text, or as much of its end (or its start) as fits. */
export function fitted(text, font, room, keep = "end") {
  if (textWidth(text, font) <= room) return text;
  const cut = (n) => (keep === "end" ? `…${text.slice(-n)}` : `${text.slice(0, n)}…`);
  let letters = Math.min(text.length - 1, Math.ceil((text.length * room) / textWidth(text, font)));
  while (letters > 1 && textWidth(cut(letters), font) > room) letters--;
  return letters > 1 ? cut(letters) : "";
}

/**
 * A type such as `int64 batch×384`. To fit, it gives up its dtype, then the ends of its dims'
 * names, then its first dims. A number is never cut: `…84` would mislead.
 */
export function fittedType(text, font, room) {
  const [, shape = text] = text.match(/^\w+ (\[.*|.*×.*)$/) ?? [];
  const firstWords = shape.replace(/\b([a-z]{4,})_\w{3,}/gi, "$1…");
  const brief = shape.replace(/\b([a-z]\w{2})\w{3,}/gi, "$1…");
  const dims = brief.includes("×") || brief.startsWith("[") ? brief.split("×") : [];
  const ends = dims.map((_, at) => (at ? "…×" : "") + dims.slice(at).join("×"));
  return [text, shape, firstWords, ...ends].find((form) => textWidth(form, font) <= room) ?? "";
}
