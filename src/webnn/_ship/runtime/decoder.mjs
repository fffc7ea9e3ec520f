// Running a decoder with a KV cache that stays on the device. `decoding/paged_cache.py` describes the cache.

export class Decoder {
  #model;
  #pageSize;
  #rooms;
  #readsPages;
  #tokens = []; // The tokens whose keys and values are in the cache.
  #pageStart = 0;
  #page;
  #past = {};

  /**
   * `model.graphs` has "decoder" and "store". `rooms` has the sizes that the past may have, in order. Unless it
   * `readsPages`, the decoder takes one token at a time.
   */
  constructor(model, {page, rooms, readsPages = true}) {
    this.#model = model;
    this.#pageSize = page;
    this.#readsPages = readsPages;
    // Only WebNN builds a graph for each size. Elsewhere the past is no larger than what it holds.
    this.#rooms = model.backend === "webnn" ? rooms : undefined;
    /** The most tokens that it can read. */
    this.capacity = rooms.at(-1) + page;
    model.lost.then(() => destroyTensors([this.#page, ...Object.values(this.#past)]));
  }

  /** Forget the tokens, as when the `feeds` of the next call are not those of the last. */
  reset() {
    this.#tokens = [];
  }

  /**
   * The logits of the token after these. Only what follows their common prefix with the last call's is read. `feeds` has
   * any further inputs of the graph. Calls must not overlap.
   */
  async logitsAfter(tokens, {feeds = {}, signal = undefined} = {}) {
    const differing = tokens.findIndex((token, index) => token !== this.#tokens[index]);
    let known = differing < 0 ? tokens.length - 1 : differing;
    // Before the page, the cache can go back only to where a page began.
    if (known < this.#pageStart) this.#pageStart = known -= known % this.#pageSize;
    this.#tokens.length = known;
    if (!this.#page) await this.#store(0, tokens.length);
    while (true) {
      await nextTask();
      signal?.throwIfAborted();
      if (this.#tokens.length === this.#pageStart + this.#pageSize) {
        await this.#store(Math.min(this.#tokens.length, this.capacity - this.#pageSize), tokens.length);
      }
      const logits = await this.#read(tokens, feeds);
      if (logits) return logits;
    }
  }

  /** Read as many tokens as fit in the page. There are logits only if those were the last. */
  async #read(tokens, feeds) {
    const end = Math.min(tokens.length, this.#readsPages ? this.#pageStart + this.#pageSize : this.#tokens.length + 1);
    // WebNN has two graphs: for one token, and for a whole page, which is padded. `load` has built the second, so
    // it also serves for the first token.
    const isWholePage = this.#readsPages && this.#rooms && (end - this.#tokens.length > 1 || !this.#tokens.length);
    const start = isWholePage ? this.#pageStart : this.#tokens.length;
    const ids = new Int32Array(isWholePage ? this.#pageSize : end - start);
    ids.set(tokens.slice(start, end));
    const {logits, next_page} = await this.#model.graphs.decoder.run(
      {
        input_ids: {data: ids, shape: [1, ids.length]},
        last: Int32Array.of(end - start - 1),
        start: Int32Array.of(start),
        page_start: Int32Array.of(this.#pageStart),
        page: this.#page,
        ...this.#past,
        ...feeds,
      },
      {keep: end === tokens.length ? ["next_page"] : ["next_page", "logits"]},
    );
    destroyTensors([this.#page, logits]);
    this.#page = next_page;
    this.#tokens.push(...tokens.slice(this.#tokens.length, end));
    return end === tokens.length ? logits : undefined;
  }

  /** Move the positions before `pageStart` to the past, and begin a page there. `total` tokens are to be read. */
  async #store(pageStart, total) {
    const {store} = this.#model.graphs;
    const needed = Math.min(total - 1 - ((total - 1) % this.#pageSize), this.capacity - this.#pageSize);
    // On WebNN the past never shrinks, since going back to a smaller room would be another build.
    const least = Math.max(needed, this.#past["past.0"]?.shape[2] ?? 0);
    const nextRoom = this.#rooms?.find((room) => room >= least) ?? Math.max(pageStart, 1);
    const {sources: _, ...ports} = store.inputs;
    const {page, ...past} = this.#page ? {page: this.#page, ...this.#past} : emptyCache(ports, nextRoom);
    const room = past["past.0"].shape[2];
    const sources = Int32Array.from({length: nextRoom}, (_, position) =>
      position < this.#pageStart ? position : room + Math.min(position - this.#pageStart, this.#pageSize - 1),
    );
    const stored = await store.run({sources, page, ...past}, {keep: Object.keys(store.outputs)});
    destroyTensors(Object.values(past));
    this.#past = Object.fromEntries(Object.keys(past).map((name) => [name, stored[`next_${name}`]]));
    this.#page = page;
    this.#tokens.length = this.#pageStart = pageStart;
  }
}

function emptyCache(ports, room) {
  const zeros = (shape) => ({data: new Float32Array(shape.reduce((a, b) => a * b)), shape});
  const sized = ({shape}) => shape.map((size) => (size === "room" ? room : size));
  return Object.fromEntries(Object.entries(ports).map(([name, port]) => [name, zeros(sized(port))]));
}

export function destroyTensors(results) {
  for (const result of results) result?.destroy?.();
}

/** Yield to the event loop, which WebAssembly blocks as it computes. A timer would be throttled in a hidden tab. */
export function nextTask() {
  const {port1, port2} = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}
