// The WebNN back end. Browsers take only fixed sizes, so it builds a graph for each set of sizes that is run.
import {arrayTypes, convert, product, sameForm} from "./arrays.mjs";
import {Compiler} from "./compiler.mjs";
import {hostStorage} from "./tensors.mjs";
import {trace} from "./tracing.mjs";

const KEPT_BYTES = 2 ** 29; // By default, the programs that are kept for a graph copy about this much of the weights.
// With a growing KV cache, every run has new sizes. Once runs like that have copied this much in a row, new programs
// share the weights instead. A program that is then run often is built again with its own copy, which is quicker.
const WASTED_BYTES = 2 ** 27;
const OFTEN = 8;

export class WebNNBackend {
  name = "webnn";
  #options;
  #weight;
  #compiler;
  #caches = new Map(); // For each of the export's graphs, its `programs` by their sizes, least recently used first.

  constructor(context, {maxGraphs, shareWeights}) {
    this.device = context;
    this.lost = context.lost;
    this.#options = {maxGraphs, shareWeights};
  }

  async open(graphs, weight) {
    this.#weight = weight;
    for (const graph of graphs) this.#caches.set(graph, {programs: new Map(), wastedBytes: 0});
    this.#compiler = await Compiler.open(this.device, graphs.length > 1 || graphs.some((graph) => graph.sizes));
  }

  /** No more graphs will be built, so the downloaded files can go. */
  seal() {
    this.#weight = null;
  }

  /** The program for these sizes, which is built on first use. */
  async prepare(graph, sizes) {
    const {maxGraphs, shareWeights: sharing} = this.#options;
    const shareWeights = typeof sharing === "function" ? sharing(sizes.dims) : sharing;
    const {programs, wastedBytes} = this.#caches.get(graph);
    const key = String(Object.entries(graph.dimensions).map(([name, {unused}]) => unused || sizes.dims[name]));
    const earlier = programs.get(key);
    let program = earlier;
    if (!earlier || (earlier.sharesProducts && earlier.runs >= OFTEN && !shareWeights)) {
      program = await this.#build(graph, sizes, shareWeights ?? (!earlier && wastedBytes >= WASTED_BYTES));
      if (earlier) destroyProgram(earlier);
    }
    programs.delete(key);
    programs.set(key, program);
    const capacity = maxGraphs ?? Math.min(Math.max(Math.floor(KEPT_BYTES / program.copiedBytes), 2), 8);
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
    const [cache, program] = [this.#caches.get(graph), await this.prepare(graph, sizes)];
    cache.wastedBytes = ++program.runs === 1 ? cache.wastedBytes + program.copiedBytes : 0;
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
    for (const {programs} of this.#caches.values()) programs.forEach(destroyProgram);
    this.#caches.clear();
    this.#compiler?.destroy();
    this.seal();
  }

  async #build(graph, {dims, describe}, sharesProducts) {
    const slots = slotsOf(graph.outputs, describe);
    const traced = trace((builder) => graph.record(builder, this.#weight, dims), new Set(slots.map(({id}) => id)));
    const results = new Map(traced.outputs);
    const inputs = slotsOf(graph.inputs, describe).filter(({id}) => traced.inputs.has(id));
    const outputs = slots.filter(({id}) => results.get(id).call);
    const constants = slots
      .filter((slot) => !outputs.includes(slot))
      .map(({name, id, form, declared}) => ({name, array: convert(results.get(id).data(), form.dataType, declared)}));
    const compiled = await this.#compiler.compile(traced, sharesProducts);
    const program = {...compiled, inputs, outputs, constants, sharesProducts, runs: 0};
    const allocations = [...inputs, ...outputs].map(async (slot, index) => {
      const usage = index < inputs.length ? {writable: true} : {readable: true};
      slot.tensor = await this.device.createTensor({...slot.form, ...usage});
    });
    const failure = (await Promise.allSettled(allocations)).find((outcome) => outcome.status === "rejected");
    if (!failure && this.#caches.has(graph)) return program;
    destroyProgram(program);
    throw failure?.reason ?? new DOMException("The model was destroyed.", "InvalidStateError");
  }
}

/** The inputs or outputs that the graph has at these sizes, each with its `id` and its `form` there. */
function slotsOf(ports, describe) {
  return Object.entries(ports).flatMap(([name, port]) => {
    const [{inGraph = {name, ...port}}, declared] = [port, describe(port)];
    return inGraph && product(declared.shape)
      ? [{name, id: inGraph.name, form: describe(inGraph), declared, tensor: undefined}]
      : [];
  });
}

function destroyProgram({graph, inputs, outputs}) {
  graph?.destroy();
  for (const {tensor} of [...inputs, ...outputs]) tensor?.destroy();
}
