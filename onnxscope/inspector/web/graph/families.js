// The families by which ops are colored. styles/theme.css has a color for each.

/** @type {Array<[string, RegExp]>} */
const FAMILIES = [
  ["control", /^(If|Loop|Scan|SequenceMap)$/],
  ["quantize", /[qQ]uantizeLinear$|^Cast/],
  ["layer", /Conv|MatMul|Gemm|Attention|^(LSTM|GRU|RNN|Einsum)$|Classifier|Regressor|Tree/],
  [
    "activation",
    /[rReE]lu$|elu|Sigmoid|^Tanh$|Soft(max|plus|sign)|Swish|^(Mish|Erf|Clip|Hardmax)$/,
  ],
  ["normalize", /Norm|^(LRN|Dropout|Scaler)$/],
  ["reduce", /Pool|^Reduce|^Arg(Max|Min)$|^(TopK|CumSum|NonMaxSuppression|Unique)$/],
  [
    "index",
    /^(Gather|Scatter)|^(Slice|Split|Concat|Pad|Where|NonZero|OneHot|Compress|Trilu|Resize)$/,
  ],
  [
    "shape",
    /^(Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Expand|Tile|Identity|Shape|Size|Range)$/,
  ],
  ["shape", /^(ConstantOfShape|DepthToSpace|SpaceToDepth)$/],
];

export function familyOf(op) {
  op.family ??= FAMILIES.find(([, pattern]) => pattern.test(op.type))?.[0] ?? "math";
  return op.family;
}

/**
 * The share of each family among the visible kinds of op inside a box, the largest first.
 * @param {Model} model
 * @param {Item} item
 * @returns {Item["shares"]}
 */
export function familyShares(model, item) {
  const counts = new Map();
  const ops = model
    .within(item)
    .filter((inner) => inner.op && !inner.isShapeArithmetic && !inner.fold);
  for (const { op } of ops) counts.set(familyOf(op), (counts.get(familyOf(op)) ?? 0) + 1);
  return [...counts]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([name, n]) => [name, n / ops.length]);
}
