// The state and the requests of features/timing.py.

interface Features {
  timing: {
    state: { given: NodeTimes | null; canMeasure: boolean };
    requests: { measure(): NodeTimes };
  };
}

/** By node id. */
interface NodeTimes {
  seconds: Record<string, number>;
  calls: Record<string, number>;
}
