// The state and the requests of features/changes.py.

interface Features {
  changes: {
    state: { other: string | null; first: "optimized" | "other" | null };
    requests: { changes(args: { against: string }): GraphChanges };
  };
}

interface ChangedNode {
  name: string;
  op: string;
  /** The drawn node that shows it. */
  at: string | null;
}

interface GraphChanges {
  before: number;
  after: number;
  ends: string[];
  added: ChangedNode[];
  removed: Array<ChangedNode & { folded?: boolean }>;
  changed: Array<ChangedNode & { texts: string[] }>;
  groups: Array<{ op: string; drawn: string[]; others: string[] }>;
}
