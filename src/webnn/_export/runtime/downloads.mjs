// Fetching an export's files: in parallel, checked, with progress, and through Cache Storage.

export const HEADER_BYTES = 16;
const HASHED_BYTES = 2 ** 19;
const STALL_SECONDS = 30;

export class Downloads {
  #cache;
  #onProgress;
  #signal;
  #loaded = 0;
  #total = 0;
  #silentTicks = 0; // Ticks since the last data. Unlike a clock, they skip time in which the page was busy or asleep.
  #fetches = 0; // The calls of `fetch` under way. Each adds a tick every second.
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
    const read = (response, entry) =>
      readBody(response, file.byteLength, (chunk, length) => {
        signal.throwIfAborted();
        this.#silentTicks = 0;
        if (length > counted) {
          this.#loaded += length - counted;
          counted = length;
          this.#onProgress?.({loaded: this.#loaded, total: this.#total});
        }
        return entry?.write(chunk);
      });
    const cached = await cache
      ?.match(address)
      .then((response) => response && read(response))
      .catch(() => undefined);
    if (cached && (await isIntact(cached, file))) return cached;

    let failure;
    // The HTTP cache need not hold a second copy. Where it is used, a bad copy may come from it, so a retry bypasses it.
    for (const mode of /** @type {RequestCache[]} */ (cache ? ["no-store", "no-store"] : ["default", "reload"])) {
      let entry;
      try {
        const response = await fetch(address, {signal, cache: mode});
        if (!response.ok) throw new Error(`status ${response.status}`);
        entry = cache && newEntry(cache, address);
        const bytes = await read(response, entry);
        if (bytes && (await isIntact(bytes, file))) {
          this.#stores.push(entry?.commit());
          return bytes;
        }
        failure = new Error(`${address} is cut short, or belongs to another export.`);
      } catch (error) {
        failure = new Error(`${address} could not be fetched: ${error.message}.`, {cause: error});
      }
      entry?.discard();
      signal.throwIfAborted();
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

/** The name of an export's cache. Its folder identifies it, unless a bundler has put several exports in one. */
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

/**
 * An entry that is written as the bytes arrive, and exists only once it is committed. `write` waits for the cache to take
 * the chunk, since those that queued up would be another copy of the model in memory.
 */
function newEntry(cache, address) {
  const {readable, writable} = new TransformStream();
  const [writer, stored] = [writable.getWriter(), cache.put(address, new Response(readable))];
  const ignore = () => {}; // The download goes on without the cache, and `stored` has the cause.
  let isOpen = true;
  const ended = stored.catch(ignore).then(() => (isOpen = false));
  return {
    write: (chunk) => isOpen && Promise.race([writer.write(chunk).catch(ignore), ended]),
    commit: () => (writer.close().catch(ignore), stored),
    discard: () => writer.abort().catch(ignore),
  };
}

function warnOfCache(error) {
  console.warn(`The model could not be cached, so the next visit will download it again: ${error}`);
}

/** The body, or null if it does not have this length. */
async function readBody(response, length, onChunk) {
  const [bytes, reader] = [new Uint8Array(length), response.body.getReader()];
  let filled = 0;
  for (let chunk; !(chunk = await reader.read()).done;) {
    if (filled + chunk.value.length > length) {
      await reader.cancel();
      return null;
    }
    bytes.set(chunk.value, filled);
    await onChunk(chunk.value, (filled += chunk.value.length));
  }
  return filled === length ? bytes : null;
}

/** The stamp is the start of the content's digest. An insecure page cannot compute that, so it checks the header. */
async function isIntact(bytes, {stamp, hasHeader = true}) {
  const isStamp = (found) => Array.from(found, (byte) => byte.toString(16).padStart(2, "0")).join("") === stamp;
  if (hasHeader && !isStamp(bytes.subarray(8, HEADER_BYTES))) return false;
  return !crypto.subtle || isStamp((await digestOf(bytes.subarray(hasHeader ? HEADER_BYTES : 0))).subarray(0, 8));
}

/** The SHA-256 of the digests of the blocks. A browser copies all that it hashes in one call. */
async function digestOf(bytes) {
  const sha256 = async (data) => new Uint8Array(await crypto.subtle.digest("SHA-256", data));
  const digests = [];
  for (let start = 0; start < bytes.length; start += HASHED_BYTES) {
    digests.push(...(await sha256(bytes.subarray(start, start + HASHED_BYTES))));
  }
  return sha256(Uint8Array.from(digests));
}
