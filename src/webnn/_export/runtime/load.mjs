// `load`: its options, and the choice of a back end.
import {convert, zeros} from "./arrays.mjs";
import {Downloads, cacheName, unless} from "./downloads.mjs";
import {checkBounds, checkConditions, quote, resolveSizes} from "./feeds.mjs";
import {Session} from "./session.mjs";
import {hostStorage} from "./tensors.mjs";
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
  if (typeof (given ?? {}) !== "object")
    throw new TypeError(`load takes options or an MLContext, not ${typeof given}.`);
  for (const name of Object.keys(options).filter((name) => !OPTIONS.includes(name))) {
    throw new TypeError(`There is no option ${quote(name)}. The options are ${quote(OPTIONS)}.`);
  }
  if (backend !== undefined && !BACKENDS.includes(backend)) {
    throw new TypeError(`There is no backend ${quote(backend)}. The backends are ${quote(BACKENDS)}.`);
  }
  if (backend !== undefined && backend !== "webnn" && !fallback) {
    throw new DOMException(
      `The backend ${quote(backend)} needs an export that was made with the fallback.`,
      "NotSupportedError",
    );
  }
  if (!(Number.isInteger(maxGraphs) && maxGraphs > 0))
    throw new TypeError(`maxGraphs must be at least 1, not ${maxGraphs}.`);
  return {...options, cache: options.cache ?? true};
}

const graphsOf = (entry) => (entry.record ? [entry] : Object.values(entry.graphs).flatMap(graphsOf));

async function openFirst(definition, options) {
  const {files, fallback, root} = definition;
  const names = options.backend ? [options.backend] : fallback ? BACKENDS : ["webnn"];
  const graphs = graphsOf(root);
  const trials = trialSizes(graphs, options.dims, names.length > 1);
  const downloads = new Downloads(
    cacheName(definition.url, "model.mjs", definition.name),
    [...files, ...Object.values(fallback?.files ?? {}).flat()],
    options,
  );
  const failures = [];
  let weights;
  for (const name of names) {
    let session,
      isAvailable = false;
    try {
      const context = name === "webnn" ? (options.context ?? (await createContext())) : undefined;
      if (name === "webgpu") await checkAdapter(fallback.gpuFeatures);
      isAvailable = true;
      weights ??= downloads.fetch(files);
      weights.catch(() => {}); // It is awaited below, unless something else fails first.
      const backend = context
        ? new WebNNBackend(context, options)
        : await openFallback(name, fallback, downloads, weights);
      session = new Session(backend, context, context !== options.context);
      options.signal.addEventListener("abort", () => session.destroy());
      options.signal.throwIfAborted();
      await backend.open(graphs, weightReader(await weights));
      const built = new Map();
      for (const [graph, sizes] of trials)
        built.set(graph, (await session.enqueue(() => backend.prepare(graph, sizes)))?.graph);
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

async function checkAdapter(features) {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter();
  const missing = features.find((feature) => !adapter?.features.has(feature));
  if (adapter && !missing) return;
  const reason = adapter ? ` with the feature ${missing}, which the model needs` : "";
  throw new DOMException(`WebGPU is not available${reason}.`, "NotSupportedError");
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
    if (!owners.length)
      throw new TypeError(`dims names ${quote(name)}, which is not a dynamic dimension of the model.`);
    for (const graph of owners) checkBounds(graph, name, dims[name], `dims has ${dims[name]}`);
  }
  return graphs.flatMap((graph) => {
    const pairs = Object.entries(graph.dimensions).map(([name, {sample}]) => [
      name,
      Object.hasOwn(dims ?? {}, name) ? dims[name] : sample,
    ]);
    const isWanted = !pairs.length || ((dims || isChoosing) && pairs.every(([, size]) => size !== undefined));
    try {
      return isWanted ? [[graph, resolveSizes(graph, Object.fromEntries(pairs))]] : [];
    } catch (error) {
      const others = pairs.map(([name]) => name).filter((name) => !Object.hasOwn(dims ?? {}, name));
      if (!others.length) throw error;
      throw new TypeError(`${error.message}. dims leaves ${quote(others)} at sample sizes; give those too.`);
    }
  });
}
