// The state and the requests of features/sources.py.

interface Features {
  sources: {
    state: null;
    requests: {
      excerpt(args: { node: string }): Excerpt | null;
    };
  };
}
