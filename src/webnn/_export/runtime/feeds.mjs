// Checking the arguments of a run, which gives each dynamic dimension its size. The messages on shapes are Python's.
import {arrayLength, arrayTypes, isPacked, product} from "./arrays.mjs";
import {BORROW} from "./tensors.mjs";

export const quote = JSON.stringify;
const MAX_DIMENSION = 2 ** 31 - 1;

const showShape = (shape) => `[${shape.join(", ")}]`;
const showDimension = (name) => (/^[\p{XID_Start}_]\p{XID_Continue}*$/u.test(name) ? name : `'${name}'`);
const showBounds = ({min, max}) => (max === undefined ? `at least ${min}` : `from ${min} to ${max}`);

/** Returns the sizes, as `resolveSizes` does, and `given`: for each name that was fed, `{array}` or `{tensor}`. */
export function checkFeeds(graph, feeds) {
  const given = new Map();
  for (const [name, feed] of Object.entries(feeds ?? {})) {
    if (!Object.hasOwn(graph.inputs, name)) {
      throw new TypeError(`There is no input ${quote(name)}. The inputs are ${quote(Object.keys(graph.inputs))}.`);
    }
    if (feed !== undefined) given.set(name, readFeed(name, feed, graph.inputs[name]));
  }
  const dims = matchShapes(graph, given);
  for (const [name, {shape, inGraph}] of Object.entries(graph.inputs)) {
    const unknown = shape.filter((size) => Object.hasOwn(graph.dimensions, size) && !dims.has(size));
    if (!given.has(name) && inGraph !== null) throw new TypeError(`The input ${quote(name)} is missing.`);
    if (unknown.length && given.has(name)) {
      const problem = `The input ${quote(name)} has shape ${showShape(shape)}, which its length does not tell`;
      throw new TypeError(`${problem}. Give it as {data, shape}.`);
    }
  }
  for (const [dimension, {min, unused}] of Object.entries(graph.dimensions)) {
    if (unused && !dims.has(dimension)) dims.set(dimension, min);
    if (dims.has(dimension)) continue;
    const source = Object.keys(graph.inputs).find((name) => graph.inputs[name].shape.includes(dimension));
    throw new TypeError(`The input ${quote(source)} is missing.`);
  }
  const sizes = resolveSizes(graph, Object.fromEntries(dims), given);
  for (const [name, {array}] of given) {
    if (array) checkArray(name, array, sizes.describe(graph.inputs[name]), graph.inputs[name].range);
  }
  return {...sizes, given};
}

/** Check the graph's conditions on the sizes `dims`. `describe` turns a declared descriptor into one of numbers. */
export function resolveSizes(graph, dims, given = new Map()) {
  const {formulas = {}, conditions = []} = graph.sizes?.(dims) ?? {};
  const valueOf = (size) =>
    typeof size === "number" ? size : Object.hasOwn(dims, size) ? dims[size] : formulas[size].size;
  for (const [name, {shape = []}] of given) {
    graph.inputs[name].shape.forEach((size, axis) => {
      if (!Object.hasOwn(formulas, size) || [undefined, valueOf(size)].includes(shape[axis])) return;
      const found = `input '${name}' has size ${shape[axis]} on axis ${axis}`;
      throw new TypeError(`${found}, but ${size} is ${valueOf(size)}, ${where(graph, dims, formulas[size].of)}`);
    });
  }
  checkConditions(graph, dims, conditions, TypeError);
  return {dims, describe: ({dataType, shape}) => ({dataType, shape: shape.map(valueOf)})};
}

export function checkConditions(graph, dims, conditions, Failure) {
  const broken = conditions.find(({holds}) => !holds);
  if (broken) throw new Failure(`${broken.message}, ${where(graph, dims, broken.of)}`);
}

function where(graph, dims, names) {
  const show = (name) => `${showDimension(name)} = ${dims[name]} (declared ${showBounds(graph.dimensions[name])})`;
  return `where ${names.map(show).join(" and ")}`;
}

export function checkBounds(graph, name, size, what) {
  const {min, max = MAX_DIMENSION} = graph.dimensions[name];
  if (!(Number.isInteger(size) && min <= size && size <= max)) {
    throw new TypeError(`${what}, but ${showDimension(name)} must be ${showBounds(graph.dimensions[name])}`);
  }
}

export function readFeed(name, feed, {dataType, shape: declared}) {
  if (feed?.[BORROW]) {
    if (feed.dataType === dataType) return {tensor: feed, shape: feed.shape};
    throw new TypeError(`The input ${quote(name)} is ${dataType}, but the tensor is ${feed.dataType}.`);
  }
  const isFlat = ArrayBuffer.isView(feed) || feed?.data === undefined;
  let [array, shape] = isFlat ? [feed] : [feed.data, feed.shape];
  const [Type, kind] = [arrayTypes[dataType], array?.[Symbol.toStringTag]];
  if (kind !== Type.name && !(dataType === "float16" && kind === "Uint16Array")) {
    throw new TypeError(
      `The input ${quote(name)} is ${dataType}, so it takes a ${Type.name}, not ${kind ?? typeof array}.`,
    );
  }
  if (!isFlat && !(Array.isArray(shape) && shape.every((size) => Number.isInteger(size) && size >= 0))) {
    throw new TypeError(`The shape of the input ${quote(name)} must be an array of whole numbers, not ${shape}.`);
  }
  // An earlier result has a shape of its own. Where the input's is fixed, any array of the right length will do.
  const isDynamic = declared.some((size) => typeof size !== "number");
  if (isFlat && isDynamic && array.shape?.length === declared.length) shape = array.shape;
  return {array: new Type(array.buffer, array.byteOffset, array.length), shape};
}

/** Infer the size of each dimension from the feeds: first from their shapes, then from the lengths of flat arrays. */
function matchShapes(graph, given) {
  const [dims, sources] = [new Map(), new Map()];
  const isDimension = (size) => typeof size === "string" && Object.hasOwn(graph.dimensions, size);

  function match(name, shape) {
    const declared = graph.inputs[name].shape;
    if (
      shape.length !== declared.length ||
      declared.some((size, axis) => typeof size === "number" && size !== shape[axis])
    ) {
      const expected = declared.map((size) => (isDimension(size) ? showDimension(size) : size));
      throw new TypeError(`input '${name}' has shape ${showShape(shape)}, but ${showShape(expected)} is expected`);
    }
    declared.forEach((size, axis) => {
      if (!isDimension(size)) return;
      const found = `input '${name}' has size ${shape[axis]} on axis ${axis}`;
      checkBounds(graph, size, shape[axis], found);
      if (!dims.has(size)) {
        dims.set(size, shape[axis]);
        sources.set(size, name);
      } else if (dims.get(size) !== shape[axis]) {
        throw new TypeError(
          `${found}, but ${showDimension(size)} is ${dims.get(size)} in input '${sources.get(size)}'`,
        );
      }
    });
  }

  const names = Object.keys(graph.inputs).filter((name) => given.has(name));
  for (const name of names) if (given.get(name).shape) match(name, given.get(name).shape);
  for (let before = -1; before < dims.size;) {
    before = dims.size;
    for (const name of names.filter((name) => !given.get(name).shape && !isPacked(graph.inputs[name].dataType))) {
      const known = graph.inputs[name].shape.map((size) => dims.get(size) ?? size);
      const unknown = known.filter((size) => typeof size !== "number");
      const [length, fixed] = [given.get(name).array.length, product(known.filter((size) => typeof size === "number"))];
      if (!unknown.length || !unknown.every(isDimension) || !fixed) continue;
      if (new Set(unknown).size > 1 && length !== fixed) continue;
      const side = Math.round((length / fixed) ** (1 / unknown.length));
      if (side ** unknown.length * fixed !== length) {
        throw new TypeError(
          `The input ${quote(name)} has shape ${showShape(known)}, so its length cannot be ${length}.`,
        );
      }
      match(
        name,
        known.map((size) => (typeof size === "number" ? size : side)),
      );
    }
  }
  return dims;
}

export function checkArray(name, array, descriptor, range) {
  const length = arrayLength(descriptor);
  if (array.length !== length) {
    throw new TypeError(
      `The input ${quote(name)} has shape [${descriptor.shape}], so its length is ${length}, not ${array.length}.`,
    );
  }
  const outlier = range && array.find((value) => value < range[0] || value > range[1]);
  if (outlier !== undefined) {
    throw new RangeError(
      `The input ${quote(name)} holds ${outlier}, but this export computes it in a narrower type, ` +
        `which is exact only from ${range[0]} to ${range[1]}.`,
    );
  }
}
