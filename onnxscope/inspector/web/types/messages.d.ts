// What Python sends. Each feature adds its own state and requests to `Features`, in messages.d.ts.

interface Features {
  values: {
    state: null;
    requests: {
      plotly(): Uint8Array<ArrayBuffer>;
      iterations(args: { id: string }): number[][];
      summary(args: ValueName): Summary;
      histogram(args: ValueName & { low: number; high: number }): any;
      planes(args: ValueName & PlanesSlice): Planes;
      channels(args: ValueName & { axis: number }): ChannelFigures;
      tile(args: ValueName & TileSlice): Tile;
    };
  };
}

interface ValueName {
  key: string;
  source: string;
  item: number;
}

interface PlanesSlice {
  guide?: string;
  axes: number[];
  index: number[];
  side: number;
  isPhoto: boolean;
}

interface TileSlice {
  rows: number | null;
  columns: number | null;
  index: number[];
  window: number[];
  most: number[];
  guide?: string;
}

type FeatureName = keyof Features;
type Requests<Name extends FeatureName> = Features[Name]["requests"];
type Arguments<Method> = Method extends (...args: infer List) => unknown ? List : never;
type Reply<Method> = Method extends (...args: never[]) => infer Result ? Result : never;

/** The method and the arguments of any one request. */
type Call<Name extends FeatureName> = {
  [Method in keyof Requests<Name>]: [method: Method, args: Arguments<Requests<Name>[Method]>[0]];
}[keyof Requests<Name>];

/** A feature's Python half, as its browser half sees it. */
interface Feature<Name extends FeatureName> {
  readonly state: Features[Name]["state"];
  request<Method extends keyof Requests<Name>>(
    method: Method,
    ...args: Arguments<Requests<Name>[Method]>
  ): Promise<Reply<Requests<Name>[Method]>>;
}

/** What state.py sends. */
interface State {
  run: RunState | null;
  findings: Finding[];
  findingCount: number;
  notes: string[];
  features: { [Name in FeatureName]?: Features[Name]["state"] };
  errors: string[];
  /** It changes when Python shows another graph, or other features. */
  drawing: number;
  pageNote?: string;
  /** From a server: how many times the state has changed. */
  revision?: number;
}

interface RunState {
  types: ValueType[];
  /** For each tensor, its place in `types`, or -1. */
  observed: number[];
  failed: string[];
  notRun: string[];
  isComplete: boolean;
  overridden: string[];
}

interface CodeLocation {
  file: string;
  line: number;
  code: string | null;
  library?: CodeLocation;
}

interface Finding {
  module: string | null;
  location: CodeLocation | null;
  kind: string;
  severity: Tone;
  node: string | null;
  op_type: string | null;
  node_id: string | null;
  frames: Array<{ node: string; iteration: number | null; node_id?: string }>;
  message: string;
  cause: string | null;
  sources: FindingSource[];
  path: string[];
  fix: {
    text: string;
    verified: boolean;
    outcome: string | null;
    kind: "repair" | "workaround" | "advice";
    loses: string | null;
    edits: Array<{ action: string }>;
  } | null;
  details: Array<{ label: string; text: string }>;
  related: string[];
}

interface FindingSource {
  kind: string;
  name: string;
  text: string;
  id?: string;
  index?: number[];
  axis?: number;
  note?: string;
}
