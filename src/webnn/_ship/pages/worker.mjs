// Runs the pipeline for index.html, off the page's thread.
//
// The page sends `load`, then `run` and `abort` for each call. The Worker answers with `progress` and `ready`, then with
// `token`, `truncated` and `done` or `rejected` for each call. After `failed` it is of no more use.

let task;
let queue = Promise.resolve();
const controllers = new Map();

// Not every browser can clone an error.
const plain = (error) => ({name: error?.name ?? "Error", message: error?.message ?? String(error)});

async function load({backend}) {
  try {
    const {pipeline} = await import("./pipeline.mjs");
    task = await pipeline({backend, onProgress: (progress) => postMessage({type: "progress", ...progress})});
    task.model.lost.then((error) => postMessage({type: "failed", stage: "run", error: plain(error)}));
    postMessage({type: "ready", backend: task.model.backend});
  } catch (error) {
    postMessage({type: "failed", stage: "load", error: plain(error)});
  }
}

async function run({id, input, options, streams, truncates}) {
  const {signal} = controllers.get(id);
  const started = performance.now();
  let firstToken;
  const onToken = (text) => {
    firstToken ??= performance.now() - started;
    postMessage({type: "token", id, text});
  };
  const onTruncate = (lengths) => postMessage({type: "truncated", id, lengths});
  try {
    signal.throwIfAborted();
    const result = await task(input, {...options, ...(streams && {onToken, signal}), ...(truncates && {onTruncate})});
    postMessage({type: "done", id, result, firstToken, milliseconds: performance.now() - started});
  } catch (error) {
    // A run may hear of a lost device before `lost` does. WebAssembly cannot go on after a trap.
    const type = ["InvalidStateError", "RuntimeError"].includes(error?.name) ? "failed" : "rejected";
    postMessage({type, stage: "run", id, error: plain(error)});
  } finally {
    controllers.delete(id);
  }
}

addEventListener("message", ({data}) => {
  if (data.type === "load") load(data);
  if (data.type === "abort") controllers.get(data.id)?.abort();
  if (data.type === "run") {
    controllers.set(data.id, new AbortController());
    queue = queue.then(() => run(data));
  }
});
