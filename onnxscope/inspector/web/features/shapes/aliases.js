// Short names for the dims that are too long for an edge.

// `sequence_length` and `(height//2)` are easier to read than an alias and its legend.
const LONGEST = { name: 15, expression: 13 };

/** A dim as an edge spells it. */
function spelled(dim) {
  return /^\w+$/.test(dim) ? dim : `(${dim.replaceAll(" ", "")})`;
}

/**
 * How each symbolic dim is written on edges. Aliases are numbered in the order of the tensors.
 * @param {InferredShapes} reply
 * @returns {Map<string, {text: string, isAlias: boolean}>}
 */
export function shortDims({ types, symbols }) {
  const taken = new Set(symbols.flatMap(({ name, declared }) => [name, declared]));
  const short = new Map();
  let number = 0;
  for (const dim of types.flatMap((type) => type.shape ?? [])) {
    if (typeof dim !== "string" || short.has(dim)) continue;
    let text = spelled(dim);
    const isAlias = text.length > (text === dim ? LONGEST.name : LONGEST.expression);
    if (isAlias) {
      do text = `d${++number}`;
      while (taken.has(text));
    }
    short.set(dim, { text, isAlias });
  }
  return short;
}
