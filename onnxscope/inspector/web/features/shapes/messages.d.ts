// The state and the requests of features/shapes.py.

interface Features {
  shapes: {
    state: null;
    requests: { infer(args?: { dims: Record<string, unknown> }): InferredShapes };
  };
}

interface DimSymbol {
  name: string;
  origin: "input" | "data" | "no_rule";
  tensor: string;
  axis?: number;
  node?: string;
  declared?: string;
  reason?: string;
}

/** Tensors are given by their place in the structure. */
interface InferredShapes {
  types: ValueType[];
  inferred: Int32Array;
  bound: Record<string, number | number[]>;
  dims: Array<DimSymbol & { limits: Array<[words: string, node: string]> }>;
  symbols: DimSymbol[];
  causes: Array<{
    origin: string;
    node: string | null;
    tensor: string;
    symbols: string[];
    tensors: number;
    message: string;
  }>;
  /** For each symbol, pairs of a tensor and the one that it got the symbol from. */
  steps: Array<[symbol: string, pairs: Int32Array]>;
  misdeclared: string[];
  clashes: Finding[];
}
