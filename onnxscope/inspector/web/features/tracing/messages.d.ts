// The state and the requests of features/tracing.py.

interface Features {
  tracing: {
    /** `call` is the index of the call on the screen, if it is one of several. */
    state: { given: ElementTrace | null; call: number | null };
    requests: {
      trace(args: { key: string; index: number[] }): ElementTrace;
      cross(args: { call: number; key: string; index: number[] }): null;
    };
  };
}

interface ElementTrace {
  source: string;
  /** The element of an earlier call's output that the source is. */
  before: { call: number; key: string; index: number[]; label: string } | null;
  hops: Array<{
    tensor: string;
    index: number[] | null;
    axis: number | null;
    node_id: string | null;
    op_type: string | null;
    text: string;
  }>;
}
