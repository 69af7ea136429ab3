// The state and the requests of features/costs.py.

interface Features {
  costs: {
    state: { isAskedFor: boolean };
    requests: { count(args?: { dims: Record<string, unknown> }): NodeCosts };
  };
}

/** Each figure is by node id. Null is a cost that is unknown. */
interface NodeCosts {
  macs: Record<string, number | null>;
  weight_bytes: Record<string, number | null>;
  activation_bytes: Record<string, number | null>;
  dims: Record<string, number | number[]>;
  assumed: Record<string, number>;
  notes: string[];
}
