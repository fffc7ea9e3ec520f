// `load`: choosing a back end, and the model that runs on it.
import {convert, product, zeros} from "./arrays.mjs";
import {Downloads, unless} from "./downloads.mjs";
import {checkArray, checkBounds, checkConditions, checkFeeds, quote, readFeed, resolveSizes} from "./feeds.mjs";
import {BORROW, Tensor, hostStorage, withShape} from "./tensors.mjs";
import {WebNNBackend} from "./webnn.mjs";
import {onLoad, weightReader} from "./weights.mjs";

const BACKENDS = ["webnn", "webgpu", "wasm"];
const OPTIONS = ["backend", "context", "onProgress", "signal", "cache", "dims", "maxGraphs", "shareWeights"];
const NO_WEBNN =
  "WebNN is not available. It needs https or localhost and, in Chrome or Edge, " +
  "about://flags/#web-machine-learning-neural-network.";

/**
 * `definition` has the export's `name`, its `files`, its `fallback` if it has one, and its `root`. The root is a graph,
 * with a `record` function, or has `graphs` by name. Where those are the branches of an If, each says `when` it runs.
 */
export async function loadModel(definition, given) {
  const options = readOptions(definition, given);
  const stop = new AbortController();
  const abort = () => stop.abort(options.signal.reason);
  options.signal?.throwIfAborted();
  options.signal?.addEventListener("abort", abort);
  try {
    return await unless(stop.signal, openFirst(definition, {...options, signal: stop.signal}));
  } catch (error) {
    stop.abort(error);
    throw error;
  } finally {
    options.signal?.removeEventListener("abort", abort);
  }
}

function readOptions({fallback}, given) {
  const options = {cache: true, ...(given?.dispatch ? {context: given} : given)};
  const {backend, maxGraphs = 1} = options;
  if (typeof (given ?? {}) !== "object") throw new TypeError(`load takes options or an MLContext, not ${typeof given}.`);
  for (const name of Object.keys(options).filter((name) => !OPTIONS.includes(name))) {
    throw new TypeError(`There is no option ${quote(name)}. The options are ${quote(OPTIONS)}.`);
  }
  if (backend !== undefined && !BACKENDS.includes(backend)) {
    throw new TypeError(`There is no backend ${quote(backend)}. The backends are ${quote(BACKENDS)}.`);
  }
  if (backend !== undefined && backend !== "webnn" && !fallback) {
    throw new DOMException(`The backend ${quote(backend)} needs an export that was made with the fallback.`, "NotSupportedError");
  }
  if (!(Number.isInteger(maxGraphs) && maxGraphs > 0)) throw new TypeError(`maxGraphs must be at least 1, not ${maxGraphs}.`);
  return {...options, cache: options.cache ?? true};
}

const graphsOf = (entry) => (entry.record ? [entry] : Object.values(entry.graphs).flatMap(graphsOf));

/** An export that is served as it was written has a folder to itself. Through a bundler, several may share one. */
function cacheName({name, url}) {
  const {origin, pathname} = new URL(url);
  const folder = pathname.slice(0, pathname.lastIndexOf("/") + 1);
  return `webnn ${origin}${folder}${pathname.endsWith("/model.mjs") ? "" : ` ${name}`}`;
}

async function openFirst(definition, options) {
  const {files, fallback, root} = definition;
  const names = options.backend ? [options.backend] : fallback ? BACKENDS : ["webnn"];
  const graphs = graphsOf(root);
  const trials = trialSizes(graphs, options.dims, names.length > 1);
  const downloads = new Downloads(cacheName(definition), [...files, ...Object.values(fallback?.files ?? {}).flat()], options);
  const failures = [];
  let weights;
  for (const name of names) {
    let session, isAvailable = false;
    try {
      const context = name === "webnn" ? options.context ?? (await createContext()) : undefined;
      if (name === "webgpu" && !(await globalThis.navigator?.gpu?.requestAdapter())) {
        throw new DOMException("WebGPU is not available.", "NotSupportedError");
      }
      isAvailable = true;
      weights ??= downloads.fetch(files);
      weights.catch(() => {}); // It is awaited below, unless something else fails first.
      const backend = context ? new WebNNBackend(context, options.maxGraphs) : await openFallback(name, fallback, downloads, weights);
      session = new Session(backend, context, context !== options.context);
      options.signal.addEventListener("abort", () => session.destroy());
      options.signal.throwIfAborted();
      await backend.open(graphs, weightReader(await weights), options.shareWeights);
      const built = new Map();
      for (const [graph, sizes] of trials) built.set(graph, (await session.enqueue(() => backend.prepare(graph, sizes)))?.graph);
      if (!graphs.some((graph) => graph.sizes)) backend.seal();
      await downloads.stored();
      return session.model(root, built);
    } catch (error) {
      session?.destroy();
      options.signal.throwIfAborted();
      await weights; // No back end can do without them.
      if (names.length === 1) throw error;
      if (isAvailable) console.warn(`The model cannot run on ${name}: ${error}`);
      failures.push(error);
    }
  }
  const reasons = failures.map((error, index) => `\n  ${names[index]}: ${error?.message ?? error}`);
  throw new AggregateError(failures, `The model cannot run in this browser.${reasons.join("")}`);
}

function createContext() {
  if (!globalThis.navigator?.ml) throw new DOMException(NO_WEBNN, "NotSupportedError");
  return navigator.ml.createContext();
}

async function openFallback(name, fallback, downloads, weights) {
  const [module, own] = await Promise.all([fallback.import(), downloads.fetch(fallback.files[name])]);
  // Its own file of constants comes first, and the parts of the engine after it.
  const count = fallback.files[name].filter((file) => file.hasHeader !== false).length;
  const weight = weightReader([...(await weights), ...own.slice(0, count)]);
  return module.openBackend(name, own.slice(count), {weight, onLoad, convert, zeros, hostStorage, checkConditions});
}

/** The graphs to build at once, with their sizes. Only a build shows whether a back end can take a graph. */
function trialSizes(graphs, dims, isChoosing) {
  for (const name of Object.keys(dims ?? {})) {
    const owners = graphs.filter((graph) => Object.hasOwn(graph.dimensions, name));
    if (!owners.length) throw new TypeError(`dims names ${quote(name)}, which is not a dynamic dimension of the model.`);
    for (const graph of owners) checkBounds(graph, name, dims[name], `dims has ${dims[name]}`);
  }
  return graphs.flatMap((graph) => {
    const pairs = Object.entries(graph.dimensions).map(([name, {sample}]) => [name, Object.hasOwn(dims ?? {}, name) ? dims[name] : sample]);
    const isWanted = !pairs.length || ((dims || isChoosing) && pairs.every(([, size]) => size !== undefined));
    return isWanted ? [[graph, resolveSizes(graph, Object.fromEntries(pairs))]] : [];
  });
}

/** A back end in use. It does one run at a time, in the order of the calls. */
class Session {
  #backend;
  #context;
  #ownsDevice;
  #queue = Promise.resolve();
  #life = new AbortController();
  #deviceLife = new AbortController(); // Tensors that the caller keeps may outlive a model on the caller's context.
  #lost;

  constructor(backend, context, ownsContext) {
    this.#backend = backend;
    this.#context = context;
    this.#ownsDevice = !context || ownsContext;
    const {signal} = this.#life;
    this.#lost = new Promise((resolve) => signal.addEventListener("abort", () => resolve({message: signal.reason.message})));
    backend.lost?.then(({message}) => this.#end(`The context was lost: ${message}`, true));
  }

  destroy() {
    this.#end("The model was destroyed.", this.#ownsDevice);
  }

  #end(message, withDevice) {
    const error = new DOMException(message, "InvalidStateError");
    if (withDevice) this.#deviceLife.abort(error);
    if (this.#life.signal.aborted) return;
    this.#life.abort(error);
    this.#backend.destroy();
    if (this.#ownsDevice) this.#context?.destroy();
  }

  /** `cleanUp` runs when the work has ended, even if the caller was told before then that the model is lost. */
  enqueue(work, cleanUp = () => {}) {
    const {signal} = this.#life;
    const result = this.#queue.then(() => (signal.throwIfAborted(), work())).finally(cleanUp);
    this.#queue = result.then(() => {}, () => {});
    return unless(signal, result);
  }

  model(root, built) {
    const members = {backend: this.#backend.name, context: this.#context, lost: this.#lost, destroy: () => this.destroy()};
    return {...this.#runner(root, built), ...members};
  }

  #runner(entry, built) {
    const {inputs, outputs, dimensions} = entry;
    if (entry.record) {
      const graph = entry.sizes ? undefined : built.get(entry);
      return {graph, inputs, outputs, dimensions, run: (feeds, options) => this.#run(entry, feeds, options)};
    }
    const graphs = Object.fromEntries(Object.entries(entry.graphs).map(([name, x]) => [name, this.#runner(x, built)]));
    return {inputs, outputs, dimensions, graphs, run: (feeds, options) => this.#runBranch(entry, feeds, options)};
  }

  async #runBranch({inputs, graphs}, feeds, options) {
    if (!inputs) throw new TypeError(`This model has the graphs ${quote(Object.keys(graphs))}. Call model.graphs[name].run.`);
    const isSet = (name) => {
      if (!Object.hasOwn(feeds ?? {}, name)) throw new TypeError(`The input ${quote(name)} is missing.`);
      const {array} = readFeed(name, feeds[name], inputs[name]);
      if (array?.length !== 1) throw new TypeError(`The input ${quote(name)} chooses a graph, so it takes an array of one element.`);
      return array[0] !== 0;
    };
    const graph = Object.values(graphs).find(({when}) => Object.entries(when).every(([name, value]) => isSet(name) === value));
    return this.#run(graph, Object.fromEntries(Object.entries(feeds).filter(([name]) => !Object.hasOwn(graph.when, name))), options);
  }

  // The feeds are checked and copied before the first `await`, so the caller may reuse or destroy them at once.
  async #run(graph, given, options) {
    this.#life.signal.throwIfAborted();
    const keep = readKeep(graph, options);
    const sizes = checkFeeds(graph, given);
    const feeds = new Map();
    const giveBack = () => feeds.forEach((feed) => feed.giveBack?.());
    try {
      for (const [name, {array, tensor}] of sizes.given) {
        feeds.set(name, array?.slice() ?? tensor[BORROW](`The tensor for the input ${quote(name)}`));
        if (this.#context && feeds.get(name).isWebNN && feeds.get(name).device !== this.#context) {
          throw new TypeError(`The tensor for the input ${quote(name)} belongs to another context.`);
        }
      }
    } catch (error) {
      giveBack();
      throw error;
    }
    return this.enqueue(() => this.#execute(graph, sizes, feeds, keep), giveBack);
  }

  async #execute(graph, sizes, feeds, keep) {
    const placed = new Map();
    for (const [name, feed] of feeds) placed.set(name, feed.read ? await this.#place(name, feed, graph.inputs[name], sizes) : feed);
    const isEmpty = Object.values(graph.outputs).every((port) => !product(sizes.describe(port).shape));
    const storages = isEmpty ? new Map() : await this.#backend.run(graph, sizes, placed, keep);
    const results = Object.entries(graph.outputs).map(async ([name, port]) => {
      const descriptor = sizes.describe(port);
      const storage = storages.get(name) ?? hostStorage(zeros(descriptor));
      if (keep.has(name)) return [name, new Tensor(descriptor, {...storage, range: port.range}, this.#deviceLife.signal)];
      try {
        return [name, withShape(await (storage.take ?? storage.read)(), descriptor.shape)];
      } finally {
        storage.free();
      }
    });
    return Object.fromEntries(await Promise.all(results));
  }

  /** A tensor is read back only if it is elsewhere, has another form there, or holds values that must be checked. */
  async #place(name, storage, port, {describe}) {
    const {range, inGraph = port} = port;
    const isInRange = !range || (storage.range && range[0] <= storage.range[0] && storage.range[1] <= range[1]);
    if (inGraph === null) return zeros(describe(port));
    if (isInRange && this.#backend.takes(storage, describe(this.#context ? inGraph : port))) return storage;
    const array = storage.array ?? (await storage.read());
    checkArray(name, array, describe(port), range);
    return array;
  }
}

function readKeep({outputs}, options) {
  const {keep = [], ...others} = typeof options === "object" ? options ?? {} : {};
  for (const name of Object.keys(others)) throw new TypeError(`There is no option ${quote(name)}. The only option is "keep".`);
  if (!Array.isArray(keep)) throw new TypeError(`keep must be an array of the names of outputs, not ${typeof keep}.`);
  for (const name of keep.filter((name) => !Object.hasOwn(outputs, name))) {
    throw new TypeError(`There is no output ${quote(name)}. The outputs are ${quote(Object.keys(outputs))}.`);
  }
  return new Set(keep);
}
