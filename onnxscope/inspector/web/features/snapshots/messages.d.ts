// The state and the requests of features/snapshots.py.

interface Features {
  snapshots: {
    state: { note: string | null; rows: Array<[label: string, text: string]> } | null;
    requests: {
      export(args: { weights: boolean; values: boolean }): {
        name: string;
        data?: Uint8Array<ArrayBuffer>;
        path?: string;
      };
    };
  };
}
