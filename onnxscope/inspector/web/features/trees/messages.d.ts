// The requests of features/trees.py.

interface Features {
  trees: {
    state: null;
    requests: {
      paths(args: { key: string; row: number; compares: boolean }): {
        rows: number;
        /** For each tree, the row's path, and after it the reference's. */
        trees: TreePath[][];
      };
    };
  };
}

interface TreePath {
  tree: number;
  steps: Array<{ feature: number; value: string; test: string; turn: boolean }>;
  leaf: string;
}
