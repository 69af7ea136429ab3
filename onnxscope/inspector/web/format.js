// How numbers, shapes and names are spelled.

const NUMBERED = /(^|[._])\d+$/;

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** `22.6M`. */
export function compact(number) {
  return number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

export function numberText(value, digits = 4) {
  if (typeof value !== "number") return String(value);
  if (!Number.isFinite(value)) return String(value).replace("inity", "");
  if (Number.isSafeInteger(value) && Math.abs(value) < 1e15) return String(value);
  const size = Math.abs(value);
  // Rounding must not pad with zeros, nor pass a fraction off as a whole number of that size.
  const shown = Math.max(digits, Math.floor(Math.log10(size)) + 2);
  if (size >= 1e-3 && size < 1e6) return String(Number(value.toPrecision(shown)));
  return value.toExponential(digits - 1).replace(/\.?0+e/, "e");
}

export function valueText(value, dtype, digits) {
  return dtype === "bool" ? String(Boolean(value)) : numberText(value, digits);
}

/** An element in the fewest digits that tell it from every other float32, or float64. */
export function exactText(value, dtype) {
  if (typeof value !== "number" || !Number.isFinite(value) || dtype === "bool")
    return valueText(value, dtype);
  const isSame = (text) =>
    (dtype === "float64" ? Number(text) : Math.fround(Number(text))) === value;
  for (let digits = 4; digits < 17; digits++) {
    if (isSame(numberText(value, digits))) return numberText(value, digits);
  }
  return String(value);
}

/** `1×6×384`. */
export function dimsText(shape) {
  const text = shape.map((dim) => dim ?? "?").join("×");
  return ["scalar", `[${text}]`][shape.length] ?? text;
}

/** A type, short enough for an edge: float32 goes without saying. */
export function briefType(type) {
  if (!type) return "";
  if (type.kind) return type.kind;
  if (!type.shape) return type.dtype ?? "";
  return `${type.dtype && type.dtype !== "float32" ? `${type.dtype} ` : ""}${dimsText(type.shape)}`;
}

export function indexText(index) {
  return `[${index.join(", ")}]`;
}

/** A name from its first numbered layer on, or else its last three parts. Nothing between is cut. */
export function nameInLayer(name) {
  const parts = name
    .replace(/_output_0$/, "")
    .split("/")
    .filter(Boolean);
  const layer = parts.slice(0, -1).findIndex((part) => NUMBERED.test(part));
  return parts.slice(layer < 0 ? -3 : layer).join("/") || name;
}

/** A name's last two parts, after the numbered layer that tells it from its like in the others. */
export function shortName(name) {
  const parts = name
    .replace(/_output_0$/, "")
    .split("/")
    .filter(Boolean);
  const above = parts.slice(0, -2);
  const layer = above.findIndex((part) => NUMBERED.test(part));
  const start = layer < 0 ? [] : [above[layer], ...(layer < above.length - 1 ? ["…"] : [])];
  return [...start, ...parts.slice(-2)].join("/") || name;
}

export function product(shape) {
  return shape.reduce((size, dim) => size * dim, 1);
}
