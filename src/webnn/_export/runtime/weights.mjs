// Constants. Each is decoded from the downloaded files only when a graph is built, and is not kept in that form.
import {arrayLength, arrayTypes, byteLength, convert, isPacked, product, zeros} from "./arrays.mjs";
import {HEADER_BYTES} from "./downloads.mjs";

export class Weight {
  /** Equal `key`s mean equal values. A constant that depends on sizes has none. `data()` gives a typed array. */
  constructor({dataType, shape}, key, data) {
    this.dataType = dataType;
    this.shape = shape;
    this.key = key;
    this.data = data;
  }
}

/** The `weight` function of the graphs above. A weight that does not end in its own file goes on in the next. */
export function weightReader(files) {
  function read(descriptor, file, offset) {
    const [Type, length] = [arrayTypes[descriptor.dataType], byteLength(descriptor)];
    if (offset + length <= files[file].length) return new Type(files[file].buffer, offset, arrayLength(descriptor));
    const joined = new Uint8Array(length);
    for (let done = 0; done < length; offset = HEADER_BYTES) {
      const part = files[file++].subarray(offset, offset + length - done);
      joined.set(part, done);
      done += part.length;
    }
    return new Type(joined.buffer);
  }
  return (descriptor, file, offset) => {
    const key = `${descriptor.dataType}[${descriptor.shape}]@${file}:${offset}`;
    return new Weight(descriptor, key, () => read(descriptor, file, offset));
  };
}

/** Operators on constants, which run here and not at every inference. The download holds only their operands. */
export const onLoad = {
  cast(x, dataType) {
    const result = {dataType, shape: x.shape};
    return derived(result, "cast", [x], () => convert(x.data(), x.dataType, result));
  },
  reshape: (x, shape) => derived({dataType: x.dataType, shape}, "reshape", [x], x.data),
  transpose(x, {permutation = x.shape.map((_, axis) => axis).reverse()} = {}) {
    const [shape, steps] = [x.shape, stridesOf(x.shape)].map((sizes) => permutation.map((axis) => sizes[axis]));
    return derived({dataType: x.dataType, shape}, `transpose ${permutation}`, [x], () =>
      strided(x.data(), shape, steps),
    );
  },
  slice(x, starts, shape) {
    const steps = stridesOf(x.shape);
    const first = starts.reduce((sum, start, axis) => sum + start * steps[axis], 0);
    return derived({dataType: x.dataType, shape}, `slice ${first}`, [x], () => strided(x.data(), shape, steps, first));
  },
  expand(x, shape) {
    const steps = stridesOf(x.shape).map((step, axis) => (x.shape[axis] === 1 ? 0 : step));
    const all = [...Array(shape.length - steps.length).fill(0), ...steps];
    return derived({dataType: x.dataType, shape}, "expand", [x], () => strided(x.data(), shape, all));
  },
  add: (a, b) => arithmetic("add", a, b, (x, y) => x + y),
  sub: (a, b) => arithmetic("sub", a, b, (x, y) => x - y),
  mul: (a, b) => arithmetic("mul", a, b, (x, y) => x * y),
  dequantizeLinear(x, scale, zeroPoint) {
    const result = {dataType: scale.dataType, shape: x.shape};
    const floats = () => dequantized(x, scale, zeroPoint);
    return derived(result, "dequantize", [x, scale, zeroPoint], () => convert(floats(), "float32", result));
  },

  // These make constants from sizes.
  range: (start, limit, delta, dataType) =>
    generated({dataType, shape: [Math.max(Math.ceil((limit - start) / delta), 0)]}, (i) => start + i * delta),
  vector: (numbers, dataType) => generated({dataType, shape: [numbers.length]}, (i) => numbers[i]),
  filled: (descriptor, number) => generated(descriptor, () => number),
};

function derived(descriptor, operation, operands, data) {
  const keys = operands.map((x) => x.key);
  const key = keys.includes(null) ? null : `${descriptor.dataType}[${descriptor.shape}] ${operation}(${keys})`;
  return new Weight(descriptor, key, data);
}

function generated(descriptor, element) {
  const cast = descriptor.dataType.endsWith("int64") ? BigInt : Number;
  return new Weight(descriptor, null, () => zeros(descriptor).map((_, i) => cast(element(i))));
}

const stridesOf = (shape) => shape.map((_, axis) => product(shape.slice(axis + 1)));

/** The offset of the element that is `index`th in row-major order. */
function offsetOf(index, shape, steps) {
  let offset = 0;
  for (let axis = shape.length - 1; axis >= 0; index = Math.floor(index / shape[axis--])) {
    offset += (index % shape[axis]) * steps[axis];
  }
  return offset;
}

/** Copy a strided view. It goes through each matrix in bands of columns, so that a transpose stays in the cache. */
function strided(source, shape, steps, first = 0) {
  const result = new source.constructor(product(shape));
  const [[rows, columns], [down, across]] = [shape, steps].map((items) => [1, 1, ...items].slice(-2));
  const [outer, band] = [shape.slice(0, -2), across > 1 ? 32 : columns];
  for (let matrix = 0, count = product(outer); matrix < count; matrix++) {
    const corner = first + offsetOf(matrix, outer, steps);
    for (let left = 0; left < columns; left += band) {
      const width = Math.min(band, columns - left);
      for (let row = 0; row < rows; row++) {
        let from = corner + row * down + left * across;
        let to = (matrix * rows + row) * columns + left;
        for (const end = to + width; to < end; from += across) result[to++] = source[from];
      }
    }
  }
  return result;
}

function arithmetic(name, a, b, combine) {
  const rank = Math.max(a.shape.length, b.shape.length);
  const padded = (x) => [...Array(rank - x.shape.length).fill(1), ...x.shape];
  const shape = padded(a).map((size, axis) => Math.max(size, padded(b)[axis]));
  return derived({dataType: a.dataType, shape}, name, [a, b], () => {
    const [left, right] = [a, b].map((x) => onLoad.expand(x, shape).data());
    for (let i = 0; i < left.length; i++) left[i] = combine(left[i], right[i]);
    return left;
  });
}

function dequantized(x, scale, zeroPoint) {
  const unpacked = (y) => (isPacked(y.dataType) ? onLoad.cast(y, "int8") : y).data();
  const [numbers, offsets, scales] = [unpacked(x), unpacked(zeroPoint), onLoad.cast(scale, "float32").data()];
  // With each axis split into its blocks and the places within one, a scale is broadcast along the second.
  const split = x.shape.flatMap((size, axis) => [scale.shape[axis], size / scale.shape[axis]]);
  const steps = stridesOf(scale.shape).flatMap((step) => [step, 0]);
  const [blocks, length] = [1, 1, ...split].slice(-2);
  const [outer, result] = [split.slice(0, -2), new Float32Array(numbers.length)];
  for (let row = 0, i = 0; i < result.length; row++) {
    for (let block = offsetOf(row, outer, steps), last = block + blocks; block < last; block++) {
      const offset = offsets[block],
        step = scales[block];
      for (const end = i + length; i < end; i++) result[i] = (numbers[i] - offset) * step;
    }
  }
  return result;
}
