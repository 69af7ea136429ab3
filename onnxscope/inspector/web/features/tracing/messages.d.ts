// The state and the requests of features/tracing.py.

interface Features {
  tracing: {
    state: ElementTrace | null;
    requests: { trace(args: { key: string; index: number[] }): ElementTrace };
  };
}

interface ElementTrace {
  source: string;
  hops: Array<{
    tensor: string;
    index: number[] | null;
    axis: number | null;
    node_id: string | null;
    op_type: string | null;
    text: string;
  }>;
}
