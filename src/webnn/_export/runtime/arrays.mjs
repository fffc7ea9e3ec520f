// Typed arrays: which one holds each data type, and conversion between them.

export const arrayTypes = {
  float32: Float32Array,
  float16: globalThis.Float16Array ?? Uint16Array, // Without Float16Array, the bits of each number.
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int4: Uint8Array, // Two elements in a byte, the first in the low bits.
  uint4: Uint8Array,
};

export const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
export const isPacked = (dataType) => dataType.endsWith("int4");
export const arrayLength = ({dataType, shape}) => Math.ceil(product(shape) / (isPacked(dataType) ? 2 : 1));
export const byteLength = (descriptor) => arrayLength(descriptor) * arrayTypes[descriptor.dataType].BYTES_PER_ELEMENT;
export const zeros = (descriptor) => new arrayTypes[descriptor.dataType](arrayLength(descriptor));
export const sameForm = (a, b) => a.dataType === b.dataType && String(a.shape) === String(b.shape);

/** The elements of an array of the type `dataType`, in the type of the descriptor `to`. */
export function convert(array, dataType, to) {
  if (dataType === to.dataType) return array;
  const [result, count] = [zeros(to), product(to.shape)];
  if (dataType === "float16" && to.dataType === "float32") return widenHalves(array, result);
  if ([dataType, to.dataType].includes("float16") && !globalThis.Float16Array) {
    throw new DOMException("This export needs Float16Array.", "NotSupportedError");
  }
  const cast = to.dataType.endsWith("int64") ? BigInt : Number;
  if (isPacked(dataType)) {
    const sign = dataType === "int4" ? 8 : 0;
    for (let i = 0; i < count; i++) result[i] = cast((((array[i >> 1] >> (4 * (i & 1))) & 15) ^ sign) - sign);
  } else if (isPacked(to.dataType)) {
    for (let i = 0; i < count; i++) result[i >> 1] |= (Number(array[i]) & 15) << (4 * (i & 1));
  } else if (dataType.endsWith("int64") === to.dataType.endsWith("int64")) {
    result.set(array);
  } else {
    for (let i = 0; i < count; i++) result[i] = cast(array[i]);
  }
  return result;
}

let halfValues;

/** A table lookup, which needs no Float16Array. */
function widenHalves(array, result) {
  halfValues ??= new Float32Array(2 ** 16).map((_, bits) => {
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
    if (exponent === 31) return fraction ? NaN : sign * Infinity;
    return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
  });
  const [bits, table] = [new Uint16Array(array.buffer, array.byteOffset, array.length), halfValues];
  for (let i = 0; i < bits.length; i++) result[i] = table[bits[i]];
  return result;
}
