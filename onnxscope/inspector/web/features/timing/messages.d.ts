// The state and the requests of features/timing.py.

interface Features {
  timing: {
    state: { given: NodeTimes | null; canMeasure: boolean };
    requests: { measure(args?: { optimized: boolean }): NodeTimes };
  };
}

/** Times and calls are by node id, and the counts of fused kernels by their op. */
interface NodeTimes {
  seconds: Record<string, number>;
  calls: Record<string, number>;
  isOptimized: boolean;
  measured: string;
  fused: Record<string, number>;
  unfused: Array<{ pattern: string; nodes: string[] }>;
}
