// The requests of features/exports.py.

/** A file's `data`; or if it is too large to send, the `path` at which the kernel put it. */
interface Download {
  name: string;
  data?: Uint8Array<ArrayBuffer>;
  path?: string;
}

interface Features {
  exports: {
    state: null;
    requests: {
      snapshot(args: { weights: boolean; values: boolean }): Download;
      page(args: { weights: boolean; values: boolean }): Download;
      tensor(args: { key: string; item: number }): Download;
    };
  };
}
