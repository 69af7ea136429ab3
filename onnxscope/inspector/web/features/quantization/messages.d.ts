// The state and the requests of features/quantization.py.

interface Features {
  quantization: {
    state: null;
    requests: {
      tensors(): Record<string, any>;
      channels(args: { key: string }): {
        axis: number;
        /** The number of channels that one bar stands for. */
        group: number;
        min: Float32Array;
        max: Float32Array;
        low: Float32Array;
        high: Float32Array;
      };
    };
  };
}
