// Values, as arrays.py describes them, and what a view of the values panel is given.

/** A tensor of text, or one with no elements, has only a dtype and a shape. */
interface Summary {
  dtype: string;
  shape: number[];
  /** A map's keys. */
  labels?: string[];
  /** The number of items in the sequence that this is one of. */
  length?: number;
  nan?: number;
  inf?: number;
  zeros?: number;
  /** Of the finite elements. An integer past 2**53 is text. */
  min?: number | string;
  max?: number | string;
  mean?: number;
  std?: number;
  /** The least and the greatest finite element that is no mask's fill. */
  range?: Array<number | string>;
  /** Finite elements up to `fill` are a mask's fill, and there are `fills` of them. */
  fill?: number;
  fills?: number;
  /** The index of the first NaN, or else of the oddest value. */
  extreme?: number[];
  /** Whether an offline page lacks some or all of its elements. */
  isLeftOut?: boolean;
  /** The slice of which such a page has a reduced image or grid. */
  previewAt?: number[];
  /** The same two for the values that Compare shows, which a page keeps or drops together. */
  compared?: Pick<Summary, "isLeftOut" | "previewAt">;
  meaning?: Meaning;
}

/** The views that fit a tensor, from meanings.py. Three axes are channels, rows and columns. */
interface Meaning {
  best?: string;
  image?: number[];
  grid?: { axes: number[]; noun: string };
  line?: number;
  top?: { startsAtEnd: boolean };
  tokens?: boolean;
  trees?: boolean;
  channelAxis?: number;
  /** From position `start` on, `axis` runs along the tokens of the tensor `ids`. */
  tokenAxes?: Array<{ axis: number; ids: string; start: number }>;
}

/** One of the values that are shown side by side. A `diverging` one is a difference. */
interface Side {
  source: string;
  title?: string;
  diverging?: boolean;
}

/** Channels, rows and columns, reduced by `steps`; and each channel's root mean square. */
interface Planes {
  /** Whether another source picked its elements. */
  isGuided: boolean;
  shape: number[];
  steps: number[];
  values: any;
  energy: Float64Array;
}

type ChannelFigures = Record<"min" | "max" | "mean" | "std" | "zeros" | "bad", Float64Array>;

/** One element for each block of `steps`, from `corner` on, with its real row and column. */
interface Tile {
  shape: number[];
  steps: number[];
  corner: number[];
  rows: ArrayLike<number>;
  columns: ArrayLike<number>;
  values: any;
  /** The source whose largest elements were picked. */
  guide?: string | null;
  /** Whether it is coarser than was asked for, since a page has nothing finer. */
  isPicture?: boolean;
}

/** What the values panel shows. For a tensor without a value, only the first three are set. */
interface Shown {
  tensor: Tensor;
  key: string;
  item: number;
  summary?: Summary;
  addresses?: string[];
  rows?: number | null;
  columns?: number | null;
  index?: number[];
  /** The marked element. */
  element?: number[];
  /** A view may set the window. It outlasts a change of slice, iteration or view. */
  zoom?: { window?: number[] };
  /** What `setOption` has set. It lasts from one tensor to the next. */
  options?: Record<string, any>;
  /** Whether `openSlice` has put a heatmap in place of the view that fits. */
  isSliceOpen?: boolean;
}

interface ValueView extends Required<Shown> {
  app: App;
  onRemove(cleanup: () => void): void;
  /** Puts these under the pickers, in place of the plain statistics. */
  setControls(...controls: unknown[]): void;
  /** Puts these above the controls that are there. */
  addControls(...controls: unknown[]): void;
  /** Sets one of `options`, and draws the view again. */
  setOption(name: string, value: unknown): void;
  /** Shows one slice as a heatmap. */
  openSlice(rows: number, columns: number, index: number[]): void;
  /** Marks an element, and tells those who listen for "cell". */
  pick(index: number[]): void;
  /** Marks an element, and moves to its slice. */
  jumpTo(index: number[], options?: { zoom?: boolean }): unknown;
}
