// The model's structure, as structure.py sends it and model.js indexes it.

interface ValueType {
  dtype: string | null;
  shape: Array<number | string | null> | null;
  text: string;
  /** Set for a sequence, a map or an optional. */
  kind?: string;
}

interface Tensor {
  id: string;
  kind: "input" | "initializer" | "constant" | "computed" | "missing";
  isStored: boolean;
  declared?: ValueType;
  observed?: ValueType;
  /** These two are set once shapes have been inferred. */
  inferred?: ValueType;
  isMisdeclared?: boolean;
  /** The value of a very small constant. */
  text?: string;
  constantNode?: string;
  /** The learned numbers that it stands for, however they are packed. */
  parameters?: number;
  writers: Item[];
  readers: Item[];
  /** At the border of a subgraph: the tensors that it is made from, and those made from it. */
  sources?: Tensor[];
  targets?: Tensor[];
}

interface Op {
  type: string;
  domain: string;
  opset: number | null;
  inputs: string[];
  outputs: string[];
  attributes: Array<[name: string, text: string]>;
  summary: string;
  family?: string;
}

interface SourceLine {
  file: string;
  line: number;
  function: string;
  code: string | null;
}

interface Excerpt {
  first: number;
  lines: string[];
}

/** A doc string, whose name is "", or an entry of `metadata_props`. `length` is of the uncut text. */
interface Note {
  name: string;
  text: string;
  length: number;
}

/** A node, an input, an output or a box around others. */
interface Item {
  kind: "op" | "input" | "output" | "module" | "repeat" | "group" | "body";
  id: string;
  label?: string;
  /** The first node of a module that no scope picks out: a later call, or a recovered one. */
  entry?: string;
  /** Names suggest this module, but the file does not record it. */
  isRecovered?: boolean;
  /** Its place in preorder. Those inside it follow, up to `end`. */
  number: number;
  end: number;
  parent: Item | null;
  children: Item[];
  /** By operand; an omitted one is undefined. */
  reads: Array<Tensor | undefined>;
  writes: Array<Tensor | undefined>;
  opCount: number;
  op?: Op;
  /** The callers are innermost first. The excerpt is one that the model itself records. */
  line?: SourceLine & { callers: SourceLine[]; excerpt: Excerpt | null };
  notes?: Note[];
  /** Set for a quantizer that is drawn as a row in its readers, or as a mark on an edge. */
  fold?: "weight" | "pair";
  isShapeArithmetic?: boolean;
  /** The learned numbers in its attributes, as of a tree ensemble. */
  parameters?: number;
  /** These two are worked out when its card is first drawn. */
  caption?: string;
  shares?: Array<[family: string, share: number]>;
}
