// Fetching an export's files: in parallel, checked, with progress, and through Cache Storage.

export const HEADER_BYTES = 16;
const STALL_SECONDS = 30;

export class Downloads {
  #cache;
  #onProgress;
  #signal;
  #loaded = 0;
  #total = 0;
  #silentTicks = 0; // Unlike a clock, they leave out the time in which the page was busy or asleep.
  #fetches = 0; // Those under way. Each of them ticks once a second.
  #stores = [];

  /** A file is `{url, byteLength, stamp}`. All that is cached under `name` and not among the `current` is evicted. */
  constructor(name, current, {onProgress, signal, cache}) {
    this.#onProgress = onProgress;
    this.#signal = signal;
    this.#cache = cache && globalThis.isSecureContext ? openCache(name, current).catch(warnOfCache) : undefined;
  }

  /** Resolves to the bytes of each file. */
  async fetch(files) {
    const controller = new AbortController();
    const abort = () => controller.abort(this.#signal.reason);
    this.#signal.throwIfAborted();
    this.#signal.addEventListener("abort", abort);
    this.#total += files.reduce((sum, file) => sum + file.byteLength, 0);
    this.#silentTicks = 0;
    this.#fetches++;
    const watchdog = setInterval(() => {
      if (++this.#silentTicks < STALL_SECONDS * this.#fetches) return;
      const message = `The download from ${new URL(".", addressOf(files[0]))} got no data for ${STALL_SECONDS} seconds.`;
      controller.abort(new DOMException(message, "TimeoutError"));
    }, 1000);
    try {
      return await unless(controller.signal, Promise.all(files.map((file) => this.#fetchOne(file, controller.signal))));
    } catch (error) {
      controller.abort(error);
      throw error;
    } finally {
      clearInterval(watchdog);
      this.#fetches--;
      this.#signal.removeEventListener("abort", abort);
    }
  }

  /** Resolves when what was fetched is in the cache, or could not be put there. */
  async stored() {
    await Promise.all(this.#stores).catch(warnOfCache);
  }

  async #fetchOne(file, signal) {
    const address = addressOf(file);
    const cache = isRemote(file) ? await this.#cache : undefined;
    let counted = 0; // A second attempt must not count the same bytes again.
    const read = (response) =>
      readBody(response, file.byteLength, (length) => {
        signal.throwIfAborted();
        this.#silentTicks = 0;
        if (length <= counted) return;
        this.#loaded += length - counted;
        counted = length;
        this.#onProgress?.({loaded: this.#loaded, total: this.#total});
      });
    const cached = await cache
      ?.match(address)
      .then((response) => response && read(response))
      .catch(() => undefined);
    if (cached && (await isIntact(cached, file))) return cached;

    let failure;
    // A bad copy may come from the browser's HTTP cache, so the second attempt bypasses that.
    for (const mode of /** @type {RequestCache[]} */ (["default", "reload"])) {
      let store;
      try {
        const response = await fetch(address, {signal, cache: mode});
        if (!response.ok) throw new Error(`status ${response.status}`);
        // The cache is filled as the bytes arrive. A bad copy is taken out again, and would not be trusted in any case.
        const [body, copy] = cache ? response.body.tee() : [response.body];
        store = cache?.put(address, new Response(copy));
        store?.catch(() => {}); // `stored` reports it.
        const bytes = await read({body});
        if (bytes && (await isIntact(bytes, file))) {
          this.#stores.push(store);
          return bytes;
        }
        failure = new Error(`${address} is cut short, or belongs to another export.`);
      } catch (error) {
        signal.throwIfAborted();
        failure = new Error(`${address} could not be fetched: ${error.message}.`, {cause: error});
      }
      store?.then(() => cache.delete(address)).catch(() => {});
    }
    throw failure;
  }
}

/** The promise's outcome, unless the signal aborts first. */
export function unless(signal, promise) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

// A bundler may turn a small file into a data URL.
const isRemote = ({url}) => url.protocol.startsWith("http");

function addressOf(file) {
  const url = new URL(file.url);
  if (isRemote(file)) url.searchParams.set("v", file.stamp);
  return url.href;
}

/** An export that is served as it was written has a folder to itself. Through a bundler, several may share one. */
export function cacheName(url, module, name) {
  const {origin, pathname} = new URL(url);
  const folder = pathname.slice(0, pathname.lastIndexOf("/") + 1);
  return `webnn ${origin}${folder}${pathname.endsWith(`/${module}`) ? "" : ` ${name}`}`;
}

async function openCache(name, current) {
  const cache = await caches.open(name);
  const wanted = new Set(current.map(addressOf));
  await Promise.all((await cache.keys()).filter(({url}) => !wanted.has(url)).map((request) => cache.delete(request)));
  return cache;
}

function warnOfCache(error) {
  console.warn(`The model could not be cached, so the next visit will download it again: ${error}`);
}

/** The body, or null if it does not have this length. */
async function readBody(response, length, onBytes) {
  const [bytes, reader] = [new Uint8Array(length), response.body.getReader()];
  let filled = 0;
  for (let chunk; !(chunk = await reader.read()).done; onBytes((filled += chunk.value.length))) {
    if (filled + chunk.value.length > length) {
      reader.cancel().catch(() => {}); // With a copy going to the cache, this settles only when that ends too.
      return null;
    }
    bytes.set(chunk.value, filled);
  }
  return filled === length ? bytes : null;
}

/** The stamp starts the SHA-256 of the content. An insecure page cannot compute that, so headers repeat it. */
async function isIntact(bytes, {stamp, hasHeader = true}) {
  const isStamp = (found) => Array.from(found, (byte) => byte.toString(16).padStart(2, "0")).join("") === stamp;
  if (hasHeader && !isStamp(bytes.subarray(8, HEADER_BYTES))) return false;
  const digest = await crypto.subtle?.digest("SHA-256", bytes.subarray(hasHeader ? HEADER_BYTES : 0));
  return !digest || isStamp(new Uint8Array(digest, 0, 8));
}
