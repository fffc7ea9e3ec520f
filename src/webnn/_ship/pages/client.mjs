// The page's side of worker.mjs.

export const WORKER_URL = new URL("worker.mjs", location.href);

/** A pipeline in a Worker. Calls wait until it is ready. If it fails they wait for the next `start`, so none is lost. */
export class PipelineClient {
  #listeners;
  #worker;
  #isReady = false;
  #calls = new Map();
  #nextId = 0;

  /** `onFailure` gets the `stage` at which it happened, which is "start", "load" or "run", and the `error`. */
  constructor({onProgress, onReady, onFailure}) {
    this.#listeners = {onProgress, onReady, onFailure};
  }

  /** Each attempt has a new Worker, because a module that failed to load stays failed in the old one. */
  start(backend) {
    this.#stop();
    try {
      this.#worker = new Worker(WORKER_URL, {type: "module"});
    } catch (error) {
      return this.#fail({stage: "start", error});
    }
    this.#worker.onmessage = ({data}) => this.#receive(data);
    this.#worker.onerror = ({message}) => this.#fail({stage: this.#isReady ? "run" : "start", error: {message}});
    this.#worker.postMessage({type: "load", backend});
  }

  /**
   * Resolves to `{result, milliseconds, firstToken, truncated}`. `onText` gets all the text so far. With `truncates`,
   * the task is asked to say if it cuts the input. An abort rejects at once, even while the Worker is busy.
   */
  run(input, {options = {}, truncates = false, onText = undefined, signal = undefined} = {}) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const id = this.#nextId++;
      const request = {type: "run", id, input, options, truncates, streams: Boolean(onText)};
      this.#calls.set(id, {request, onText, resolve, reject});
      signal?.addEventListener("abort", () => {
        if (this.#calls.delete(id) && this.#isReady) this.#worker.postMessage({type: "abort", id});
        reject(signal.reason);
      });
      if (this.#isReady) this.#send(this.#calls.get(id));
    });
  }

  #send(call) {
    call.text = "";
    this.#worker.postMessage(call.request);
  }

  #receive(message) {
    if (message.type === "progress") this.#listeners.onProgress(message);
    if (message.type === "failed") this.#fail(message);
    if (message.type === "ready") {
      this.#isReady = true;
      this.#listeners.onReady(message);
      this.#calls.forEach((call) => this.#send(call));
    }
    const call = this.#calls.get(message.id);
    if (!call) return;
    if (message.type === "token") call.onText((call.text += message.text));
    if (message.type === "truncated") call.truncated = message.lengths;
    if (message.type === "done") call.resolve({...message, truncated: call.truncated});
    if (message.type === "rejected") call.reject(Object.assign(new Error(), message.error));
    if (message.type === "done" || message.type === "rejected") this.#calls.delete(message.id);
  }

  #fail(failure) {
    this.#stop();
    this.#listeners.onFailure(failure);
  }

  #stop() {
    if (this.#worker) this.#worker.onmessage = this.#worker.onerror = null;
    this.#worker?.terminate();
    this.#isReady = false;
  }
}
