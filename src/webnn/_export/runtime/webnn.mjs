// The WebNN back end. Browsers take only fixed sizes, so it builds a graph for each set of sizes that is run.
import {arrayTypes, byteLength, convert, product, sameForm} from "./arrays.mjs";
import {hostStorage} from "./tensors.mjs";
import {replay, trace} from "./tracing.mjs";

const SHARED_BYTES = 2 ** 16; // A smaller constant is not worth sharing, and a back end may need to see its values.
const INLINE_BYTES = 2 ** 27 - 2 ** 20; // In a private window, Chromium refuses a constant that is much larger.
const COPIED_BYTES = 2 ** 29; // By default, the graphs that are kept for one model copy about this much of the weights.

export class WebNNBackend {
  name = "webnn";
  #weight;
  #maxGraphs;
  #placements;
  #programs = new Map(); // For each of the export's graphs, its programs by their sizes, least recently used first.
  #shared = new Map();

  constructor(context, maxGraphs) {
    this.device = context;
    this.lost = context.lost;
    this.#maxGraphs = maxGraphs;
  }

  async open(graphs, weight, shareWeights) {
    const isDynamic = graphs.some((graph) => graph.sizes);
    const isShared = isDynamic || graphs.length > 1;
    const isTable = (readers) => readers.every((method) => method === "gather");
    // Each of these says how a graph gets a large weight. A later one is tried if the browser refuses the earlier.
    // A product is slower with its weight as an input than as a constant, but a lookup is not.
    const usual = (_, readers) => (isShared && (shareWeights || isTable(readers)) ? "input" : "constant");
    this.#placements = [
      ...(isShared && (await hasConstantTensors(this.device)) ? [() => "constant tensor"] : []),
      usual,
      (weight, readers) => (byteLength(weight) > INLINE_BYTES ? "input" : usual(weight, readers)),
    ];
    this.#weight = weight;
    for (const graph of graphs) this.#programs.set(graph, new Map());
  }

  /** No more graphs will be built, so the downloaded files can go. */
  seal() {
    this.#weight = null;
  }

  /** The program for these sizes, which is built on first use. */
  async prepare(graph, sizes) {
    const programs = this.#programs.get(graph);
    const key = String(Object.entries(graph.dimensions).map(([name, {unused}]) => unused || sizes.dims[name]));
    const program = programs.get(key) ?? (await this.#build(graph, sizes));
    programs.delete(key);
    programs.set(key, program);
    const capacity = this.#maxGraphs ?? Math.min(Math.max(Math.floor(COPIED_BYTES / program.copiedBytes), 2), 8);
    for (const [oldKey, old] of [...programs].slice(0, -capacity)) {
      programs.delete(oldKey);
      destroyProgram(old);
    }
    return program;
  }

  /** Whether `run` can read a storage where it is, for an input that has this form in the graph. */
  takes(storage, form) {
    return storage.device === this.device && sameForm(storage.form, form);
  }

  /** `feeds` has a typed array or a storage for each input. Resolves to a storage for each output that is not empty. */
  async run(graph, sizes, feeds, keep) {
    const context = this.device;
    const program = await this.prepare(graph, sizes);
    const [inputs, outputs, results] = [new Map(program.weights), new Map(), new Map()];
    for (const {name, id, declared, form, tensor} of program.inputs) {
      const feed = feeds.get(name);
      if (!feed.handle) context.writeTensor(tensor, convert(feed, declared.dataType, form));
      inputs.set(id, feed.handle ?? tensor);
    }
    const allocations = program.outputs.map(async ({name, id, declared, form, tensor}) => {
      const handle = keep.has(name) ? await context.createTensor({...form, readable: true}) : tensor;
      const read = async () =>
        convert(new arrayTypes[form.dataType](await context.readTensor(handle)), form.dataType, declared);
      const free = () => keep.has(name) && handle.destroy();
      outputs.set(id, handle);
      results.set(name, {device: context, isWebNN: true, handle, form, read, free});
    });
    await Promise.all(allocations);
    if (program.graph) context.dispatch(program.graph, Object.fromEntries(inputs), Object.fromEntries(outputs));
    for (const {name, array} of program.constants) results.set(name, hostStorage(array));
    return results;
  }

  destroy() {
    for (const programs of this.#programs.values()) programs.forEach(destroyProgram);
    this.#programs.clear();
    this.#shared.forEach((tensor) => tensor.destroy());
    this.#shared.clear();
    this.seal();
  }

  async #build(graph, {dims, describe}) {
    const outputs = slotsOf(graph.outputs, describe);
    const traced = trace((builder) => graph.record(builder, this.#weight, dims), new Set(outputs.map(({id}) => id)));
    const read = new Set(traced.calls.filter(({method}) => method === "input").map(({args}) => args[0]));
    const results = new Map(traced.outputs);
    const allocate = (slots, usage) =>
      Promise.all(
        slots.map(async (slot) => ({...slot, tensor: await this.device.createTensor({...slot.form, ...usage})})),
      );
    const program = {
      ...(await this.#compile(traced, read)),
      inputs: await allocate(
        slotsOf(graph.inputs, describe).filter(({id}) => read.has(id)),
        {writable: true},
      ),
      outputs: await allocate(
        outputs.filter(({id}) => results.get(id).call),
        {readable: true},
      ),
      constants: outputs
        .filter(({id}) => !results.get(id).call)
        .map(({name, id, form, declared}) => ({name, array: convert(results.get(id).data(), form.dataType, declared)})),
    };
    if (this.#programs.has(graph)) return program;
    destroyProgram(program);
    throw new DOMException("The model was destroyed.", "InvalidStateError");
  }

  async #compile(traced, inputNames) {
    const plan = (place) =>
      [...traced.readers].map(([weight, readers]) =>
        weight.key && byteLength(weight) >= SHARED_BYTES ? place(weight, readers) : "constant",
      );
    for (;;) {
      const places = plan(this.#placements[0]);
      try {
        return await this.#compileWith(traced, places, inputNames);
      } catch (error) {
        const next = this.#placements.findIndex((place) => String(plan(place)) !== String(places));
        if (next < 0) throw error;
        this.#placements.splice(0, next);
      }
    }
  }

  async #compileWith(traced, places, inputNames) {
    const [weights, operands, byKey] = [new Map(), new Map(), new Map()];
    if (!traced.calls.length) return {graph: undefined, weights, copiedBytes: 0};
    const builder = new MLGraphBuilder(this.device);
    let copiedBytes = 0;
    for (const [index, weight] of [...traced.readers.keys()].entries()) {
      const [place, descriptor] = [places[index], {dataType: weight.dataType, shape: weight.shape}];
      const key = weight.key ? `${place} ${weight.key}` : weight;
      if (byKey.has(key)) {
        // Two weights with equal values are one operand.
      } else if (place === "constant") {
        byKey.set(key, builder.constant(descriptor, weight.data()));
        copiedBytes += byteLength(weight);
      } else if (place === "constant tensor") {
        byKey.set(
          key,
          builder.constant(await this.#share(key, () => this.device.createConstantTensor(descriptor, weight.data()))),
        );
      } else {
        let name = `weight ${index}`;
        while (inputNames.has(name)) name += "_";
        byKey.set(key, builder.input(name, descriptor));
        weights.set(name, await this.#share(key, () => this.#upload(descriptor, weight.data())));
      }
      operands.set(weight, byKey.get(key));
    }
    return {graph: await builder.build(replay(traced, builder, operands)), weights, copiedBytes};
  }

  async #share(key, create) {
    if (!this.#shared.has(key)) this.#shared.set(key, await create());
    return this.#shared.get(key);
  }

  async #upload(descriptor, array) {
    const tensor = await this.device.createTensor({...descriptor, writable: true});
    this.device.writeTensor(tensor, array);
    return tensor;
  }
}

/** The inputs or outputs that the graph has at these sizes, each with its `id` and its `form` there. */
function slotsOf(ports, describe) {
  return Object.entries(ports).flatMap(([name, port]) => {
    const [{inGraph = {name, ...port}}, declared] = [port, describe(port)];
    return inGraph && product(declared.shape) ? [{name, id: inGraph.name, form: describe(inGraph), declared}] : [];
  });
}

/** Chromium has the method on every back end, but that of the CPU refuses every call. */
async function hasConstantTensors(context) {
  try {
    (await context.createConstantTensor({dataType: "float32", shape: [1]}, new Float32Array(1))).destroy();
    return true;
  } catch {
    return false;
  }
}

function destroyProgram({graph, inputs, outputs}) {
  graph?.destroy();
  for (const {tensor} of [...inputs, ...outputs]) tensor.destroy();
}
