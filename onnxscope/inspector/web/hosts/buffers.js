// Turns the arrays in a reply into typed arrays.

const TYPED_ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

/** @param {ArrayBufferView} view It is copied, since it may not be aligned. */
export function typedArray(dtype, view) {
  const end = view.byteOffset + view.byteLength;
  return new TYPED_ARRAYS[dtype](view.buffer.slice(view.byteOffset, end));
}

export function joinBuffers(reply, find) {
  if (reply === null || typeof reply !== "object") return reply;
  if (Array.isArray(reply)) return reply.map((item) => joinBuffers(item, find));
  if ("$buffer" in reply) return typedArray(reply.dtype, find(reply.$buffer));
  return Object.fromEntries(Object.entries(reply).map(([k, v]) => [k, joinBuffers(v, find)]));
}
