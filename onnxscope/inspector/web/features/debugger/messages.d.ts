// The state and the requests of features/debugger.py.

interface Features {
  debugger: {
    state: {
      node_id: string | null;
      iterations: number[];
      has_run: boolean;
      has_failed: boolean;
      finished: boolean;
      reason: string;
      breakpoints: Array<{ text: string; node: string | null }>;
      overridden: string[];
      missing_outputs: string[];
      can_stop: boolean;
    } | null;
    requests: {
      start(args: { node?: string }): null;
      stop(args: Record<string, never>): null;
      move(args: { how: string; node?: string }): null;
      break_at(args: Record<string, string>): null;
      clear(args: { text: string }): null;
      override(args: {
        key: string;
        text: string;
        index?: number[];
        confirmed?: boolean;
      }): string | null;
      undo_override(args: { key: string }): null;
    };
  };
}
