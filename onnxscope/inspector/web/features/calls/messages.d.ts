// The state and the requests of features/calls.py.

interface CalledModel {
  name: string;
  /** With the calls that were dropped. */
  total: number;
  calls: Array<[index: number, step: number, severity: Tone | null, status: string, fed: string]>;
}

interface Features {
  calls: {
    state: {
      models: CalledModel[];
      /** The index of the call on the screen. `line` and `links` are its own. */
      open: number;
      line: string | null;
      links: Array<[input: string, call: number, output: string]>;
      elsewhere: Array<{ call: number; severity: Tone; message: string }>;
    };
    requests: {
      open(args: { index: number }): null;
    };
  };
}
