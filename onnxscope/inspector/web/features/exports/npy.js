// A value that an offline page holds, as a file of NumPy's format, version 1.0.

const MAGIC = [0x93, ...new TextEncoder().encode("NUMPY"), 1, 0];
const HEADER_ALIGNMENT = 64;

/**
 * A page keeps narrow floats as float32, and narrow integers as int8. The file's name says so.
 * @param {App} app
 * @returns {Promise<Download>}
 */
export async function storedNpy(app, key, item) {
  const host = /** @type {import("../../hosts/page.js").PageHost} */ (
    /** @type {unknown} */ (app.host)
  );
  const { summary, dtype, flat } = await host.whole({ key, item });
  if (summary.dtype.startsWith("complex"))
    throw new Error("A page has only the magnitudes of complex numbers. Use a notebook.");
  const { type, bytes } =
    dtype === "string" ? encodeText(flat) : encodeNumbers(flat, dtype, summary);
  const shape = summary.shape.map((size) => `${size},`).join(" ");
  const fields = `{'descr': '${type}', 'fortran_order': False, 'shape': (${shape}), }`;
  const start = Math.ceil((MAGIC.length + 3 + fields.length) / HEADER_ALIGNMENT) * HEADER_ALIGNMENT;
  const header = new TextEncoder().encode(`${fields.padEnd(start - MAGIC.length - 3)}\n`);
  const data = new Uint8Array(start + bytes.length);
  data.set([...MAGIC, header.length % 256, header.length >> 8, ...header]);
  data.set(bytes, start);
  const isWidened = dtype !== summary.dtype && dtype !== "string" && summary.dtype !== "bool";
  const stem = key.replace(/[^\p{L}\p{N}_.@-]/gu, "_").replace(/^[_.]+/, "");
  return {
    name: `${stem}${summary.length ? `-item${item}` : ""}${isWidened ? `-as-${dtype}` : ""}.npy`,
    data,
  };
}

function encodeNumbers(flat, dtype, summary) {
  const type = summary.dtype === "bool" ? "|b1" : `<${dtype[0]}${flat.BYTES_PER_ELEMENT}`;
  return { type, bytes: new Uint8Array(flat.buffer) };
}

function encodeText(texts) {
  const points = texts.map((text) => Array.from(text, (letter) => letter.codePointAt(0)));
  const width = points.reduce((most, { length }) => Math.max(most, length), 1);
  const padded = new Uint32Array(width * points.length);
  for (const [at, text] of points.entries()) padded.set(text, at * width);
  return { type: `<U${width}`, bytes: new Uint8Array(padded.buffer) };
}
