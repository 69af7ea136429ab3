// The app, and the entries that features add to it. These names need no import.

type App = import("../app.js").App;
type Model = import("../model.js").Model;
type Scene = import("../graph/scene.js").Scene;
type Drawing = import("../graph/draw.js").Drawing;

type Tone = "error" | "warning" | "good" | "accent" | "muted";

type AppEvent =
  | "cell"
  | "close"
  | "details"
  | "dims"
  | "labels"
  | "lit"
  | "modules"
  | "overlays"
  | "paint"
  | "scene"
  | "search"
  | "selection"
  | "sidebar"
  | "state"
  | "theme"
  | "toolbar"
  | "valueViews";

/** The text itself if it is events with spaces between them, and otherwise never. */
type AppEvents<Text extends string> = Words<Text> extends AppEvent ? Text : never;
type Words<Text> = Text extends `${infer First} ${infer Rest}` ? First | Words<Rest> : Text;

interface Host {
  live: boolean;
  /** Whether the page holds nothing else, so that the keys, the wheel and the address are ours. */
  ownsWindow: boolean;
  request<Name extends FeatureName, Method extends keyof Requests<Name>>(
    feature: Name,
    method: Method,
    args: Arguments<Requests<Name>[Method]>[0] | Record<string, never>,
  ): Promise<Reply<Requests<Name>[Method]>>;
}

interface Selected {
  id: string;
  item?: Item;
  tensor?: Tensor;
  /** The iterations of the loops around it, such as `"@4,0"`. */
  at: string;
}

interface Lit {
  items: Set<Item>;
  tensors: Set<Tensor>;
  tone: Tone;
  label: string;
  isReach?: boolean;
}

interface Entry {
  id?: string;
  order?: number;
}

interface Overlay extends Entry {
  /** Its name in the color menu. Without one, its marks always show. */
  label?: string;
  /** By node id. */
  nodes: Record<string, { value?: number | string; tone?: string; badge?: string }>;
  /** How a module's value follows from those of its nodes. */
  rollup?: "sum" | "max";
  scale?: "linear" | "log";
  /** The values of the palest and the strongest color. */
  domain?: [number, number];
  format?: (value: number) => string;
  /** Called when the user picks it, to fetch its data. */
  onChoose?: () => unknown;
}

interface EdgeLabel {
  text: string;
  tone?: string;
  title?: string;
  /** The short names in its text, each with the dim that it stands for. */
  aliases?: Array<[alias: string, dim: string]>;
  onClick?: () => unknown;
}

interface Registries {
  edgeLabels: Entry & { label(tensor: Tensor): EdgeLabel | null };
  toolbar: Entry & { render(): unknown };
  exports: Entry & { label: string; run(): unknown };
  sidebar: Entry & { title: string; render(): unknown };
  findingActions: Entry & { render(finding: Finding): unknown };
  details: Entry & { title: string; render(selection: Partial<Selected>): unknown };
  tensorRows: Entry & {
    rows(tensor: Tensor, address: string): unknown[][];
    type?(tensor: Tensor): unknown;
  };
  histogramBands: Entry & {
    band(shown: Shown): { low: number; high: number; label: string } | null;
  };
  valueViews: Entry & {
    id: string;
    label: string;
    isWhole?: boolean;
    applies?(shown: Shown): unknown;
    /** It is the default only for a tensor whose meaning names it as the `best`. */
    isFitted?: boolean;
    /** Whether `render` takes `sides`, and so can be used in Compare. */
    compares?: boolean;
    /** The axes that it draws. The others get sliders. Without it, the user picks two. */
    axes?(shown: Shown): number[] | undefined;
    render(element: HTMLElement, view: ValueView, sides?: Side[], guide?: string): unknown;
  };
}
