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
  /** The least and the greatest finite element that is no mask's fill. */
  range?: Array<number | string>;
  /** Finite elements up to `fill` are a mask's fill, and there are `fills` of them. */
  fill?: number;
  fills?: number;
  /** The index of the first NaN, or else of the oddest value. */
  extreme?: number[];
  /** Whether an offline page lacks some or all of its elements. */
  isLeftOut?: boolean;
}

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
}

interface ValueView extends Required<Shown> {
  app: App;
  onRemove(cleanup: () => void): void;
  /** Puts these under the pickers, in place of the plain statistics. */
  setControls(...controls: unknown[]): void;
  /** Marks an element, and tells those who listen for "cell". */
  pick(index: number[]): void;
  /** Marks an element, and moves to its slice. */
  jumpTo(index: number[], options?: { zoom?: boolean }): unknown;
}
