// The state and the requests of features/comparison.py.

interface Features {
  comparison: {
    state: {
      /** Whether the debugger has overridden a value since. */
      is_outdated: boolean;
      match: boolean;
      reference: string;
      compared: number;
      unmatched: number;
      first: string | null;
      worst: string | null;
      outputs: string[];
    };
    requests: {
      errors(): {
        tensors: Record<string, any>;
        weights: Record<string, any>;
        blame: any[];
        changes: Array<{ node: string; text: string }>;
      };
    };
  };
}
