// The state and the requests of features/repairs.py.

interface Features {
  repairs: {
    state: { actions: string[]; filename?: string };
    requests: {
      save(args: { filename: string }): {
        path: string;
        changes: string[];
        verification: string[];
        notes: string[];
      };
    };
  };
}
