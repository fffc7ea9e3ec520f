/** Fetch the weights and build the graph, on a new context unless one is given. */
export async function load(context) {
  if (!context && !globalThis.navigator?.ml) {
    throw new DOMException(
      "WebNN is not available. It needs https or localhost and, in Chrome or Edge, " +
        "about://flags/#web-machine-learning-neural-network.",
      "NotSupportedError",
    );
  }
  const ready = await Promise.all([context ?? navigator.ml.createContext(), ...weightFiles.map(fetchWeights)]);
  context = ready.shift();
  const graph = await build(context, ready.splice(0));
  const [sources, targets] = await Promise.all([
    createSlots(context, inputs, {writable: true}),
    createSlots(context, outputs, {readable: true}),
  ]);

  // All the work is queued before the first `await`, so calls that overlap cannot mix their data.
  async function run(feeds) {
    for (const name of Object.keys(feeds ?? {})) {
      if (!Object.hasOwn(inputs, name)) {
        throw new TypeError(`There is no input ${quote(name)}. The inputs are ${quote(Object.keys(inputs))}.`);
      }
    }
    for (const slot of sources) {
      const given = Object.hasOwn(feeds ?? {}, slot.name) ? feeds[slot.name] : undefined;
      if (given === undefined && !slot.tensor) continue;
      const array = checked(slot.name, given, slot.declared);
      if (slot.tensor) context.writeTensor(slot.tensor, convert(array, slot.declared, slot.inGraph));
    }
    context.dispatch(graph, tensorsByName(sources), tensorsByName(targets));
    const results = targets.map(async ({name, declared, inGraph, tensor}) => {
      if (!tensor) return [name, new arrayTypes[declared.dataType](0)];
      return [name, convert(new arrayTypes[inGraph.dataType](await context.readTensor(tensor)), inGraph, declared)];
    });
    return Object.fromEntries(await Promise.all(results));
  }

  return {graph, inputs, outputs, run};
}

const arrayTypes = {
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

const quote = JSON.stringify;
const isPacked = ({dataType}) => dataType.endsWith("int4");
const elementCount = ({shape}) => shape.reduce((a, b) => a * b, 1);
const arrayLength = (descriptor) => Math.ceil(elementCount(descriptor) / (isPacked(descriptor) ? 2 : 1));
const tensorsByName = (slots) => Object.fromEntries(slots.filter((s) => s.tensor).map((s) => [s.inGraph.name, s.tensor]));

async function fetchWeights({name, byteLength, stamp}) {
  const url = new URL(`${name}?v=${stamp}`, import.meta.url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} could not be fetched: status ${response.status}.`);
  const buffer = await response.arrayBuffer();
  const found = Array.from(new Uint8Array(buffer.slice(8, 16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  if (buffer.byteLength !== byteLength || found !== stamp) {
    throw new Error(`${url} is cut short, or belongs to another export.`);
  }
  return buffer;
}

function build(context, buffers) {
  const builder = new MLGraphBuilder(context);
  function weight(descriptor, file, offset, storedType = descriptor.dataType) {
    const stored = {...descriptor, dataType: storedType};
    const array = new arrayTypes[storedType](buffers[file], offset, arrayLength(stored));
    return builder.constant(descriptor, convert(array, stored, descriptor));
  }
  return builder.build(record(builder, weight));
}

function createSlots(context, descriptors, usage) {
  const slots = Object.entries(descriptors).map(async ([name, declared]) => {
    const {inGraph = {name, ...declared}} = declared;
    const tensor = inGraph && (await context.createTensor({dataType: inGraph.dataType, shape: inGraph.shape, ...usage}));
    return {name, declared, inGraph, tensor};
  });
  return Promise.all(slots);
}

function checked(name, array, descriptor) {
  const {dataType, shape, range} = descriptor;
  const [Type, length] = [arrayTypes[dataType], arrayLength(descriptor)];
  const kind = array?.[Symbol.toStringTag];
  if (array === undefined) throw new TypeError(`The input ${quote(name)} is missing.`);
  if (dataType === "float16" && kind === "Uint16Array") {
    array = new Type(array.buffer, array.byteOffset, array.length);
  } else if (kind !== Type.name) {
    throw new TypeError(`The input ${quote(name)} is ${dataType}, so it takes a ${Type.name}, not ${kind ?? typeof array}.`);
  }
  if (array.length !== length) {
    throw new TypeError(`The input ${quote(name)} has shape [${shape}], so its length is ${length}, not ${array.length}.`);
  }
  const outlier = range && array.find((value) => value < range[0] || value > range[1]);
  if (outlier !== undefined) {
    throw new RangeError(
      `The input ${quote(name)} holds ${outlier}, but this export computes it in a narrower type, ` +
        `which is exact only from ${range[0]} to ${range[1]}.`,
    );
  }
  return array;
}

/** Between the data type that was declared and the one that the graph has in its place. */
function convert(array, from, to) {
  if (from.dataType === to.dataType) return array;
  if ([from.dataType, to.dataType].includes("float16") && !globalThis.Float16Array) {
    throw new DOMException("This export needs Float16Array.", "NotSupportedError");
  }
  const result = new arrayTypes[to.dataType](arrayLength(to));
  const [count, cast] = [elementCount(to), to.dataType.endsWith("int64") ? BigInt : Number];
  if (isPacked(from)) {
    const sign = from.dataType === "int4" ? 8 : 0;
    for (let i = 0; i < count; i++) result[i] = cast((((array[i >> 1] >> (4 * (i & 1))) & 15) ^ sign) - sign);
  } else if (isPacked(to)) {
    for (let i = 0; i < count; i++) result[i >> 1] |= (Number(array[i]) & 15) << (4 * (i & 1));
  } else {
    for (let i = 0; i < count; i++) result[i] = cast(array[i]);
  }
  return result;
}
