// A loaded model: running it, keeping its tensors, and destroying it.
import {product, zeros} from "./arrays.mjs";
import {unless} from "./downloads.mjs";
import {checkArray, checkFeeds, quote, readFeed} from "./feeds.mjs";
import {BORROW, Tensor, hostStorage, withShape} from "./tensors.mjs";

/** A back end in use. It does one run at a time, in the order of the calls. */
export class Session {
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
    this.#lost = new Promise((resolve) =>
      signal.addEventListener("abort", () => resolve({message: signal.reason.message})),
    );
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
    this.#queue = result.then(
      () => {},
      () => {},
    );
    return unless(signal, result);
  }

  model(root, built) {
    const members = {
      backend: this.#backend.name,
      context: this.#context,
      lost: this.#lost,
      destroy: () => this.destroy(),
    };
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
    if (!inputs)
      throw new TypeError(`This model has the graphs ${quote(Object.keys(graphs))}. Call model.graphs[name].run.`);
    const isSet = (name) => {
      if (!Object.hasOwn(feeds ?? {}, name)) throw new TypeError(`The input ${quote(name)} is missing.`);
      const {array} = readFeed(name, feeds[name], inputs[name]);
      if (array?.length !== 1)
        throw new TypeError(`The input ${quote(name)} chooses a graph, so it takes an array of one element.`);
      return array[0] !== 0;
    };
    const graph = Object.values(graphs).find(({when}) =>
      Object.entries(when).every(([name, value]) => isSet(name) === value),
    );
    return this.#run(
      graph,
      Object.fromEntries(Object.entries(feeds).filter(([name]) => !Object.hasOwn(graph.when, name))),
      options,
    );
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
    for (const [name, feed] of feeds)
      placed.set(name, feed.read ? await this.#place(name, feed, graph.inputs[name], sizes) : feed);
    const isEmpty = Object.values(graph.outputs).every((port) => !product(sizes.describe(port).shape));
    const storages = isEmpty ? new Map() : await this.#backend.run(graph, sizes, placed, keep);
    const results = Object.entries(graph.outputs).map(async ([name, port]) => {
      const descriptor = sizes.describe(port);
      const storage = storages.get(name) ?? hostStorage(zeros(descriptor));
      if (keep.has(name))
        return [name, new Tensor(descriptor, {...storage, range: port.range}, this.#deviceLife.signal)];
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
  const {keep = [], ...others} = typeof options === "object" ? (options ?? {}) : {};
  for (const name of Object.keys(others))
    throw new TypeError(`There is no option ${quote(name)}. The only option is "keep".`);
  if (!Array.isArray(keep)) throw new TypeError(`keep must be an array of the names of outputs, not ${typeof keep}.`);
  for (const name of keep.filter((name) => !Object.hasOwn(outputs, name))) {
    throw new TypeError(`There is no output ${quote(name)}. The outputs are ${quote(Object.keys(outputs))}.`);
  }
  return new Set(keep);
}
