// The state of features/snapshots.py.

interface Features {
  snapshots: {
    state: { note: string | null; rows: Array<[label: string, text: string]> } | null;
    requests: Record<never, never>;
  };
}
