// Loads a shipped pipeline and calls it on each sample. The result has the members of `verification.Visit`.
async ({url, options, calls}) => {
  const started = performance.now();
  let downloaded = 0;
  const onProgress = ({total}) => (downloaded = total);
  const task = await (await import(url)).pipeline({...options, onProgress});
  const loaded = performance.now();
  const scripts = performance.getEntriesByType("resource").filter(({name}) => name.endsWith(".mjs"));
  downloaded += scripts.reduce((sum, entry) => sum + entry["decodedBodySize"], 0);
  const plain = (x) => (ArrayBuffer.isView(x) || Array.isArray(x) ? Array.from(/** @type {any} */ (x), plain) : x);
  try {
    const [results, seconds] = [[], []];
    for (const {blob, input, options, streams} of calls) {
      const given = blob ? await (await fetch(blob)).blob() : input;
      const start = performance.now();
      const streamed = [];
      const result = await task(given, streams ? {...options, onToken: (_, id) => streamed.push(id)} : options);
      results.push(streams ? {...result, streamed} : plain(result));
      seconds.push((performance.now() - start) / 1000);
    }
    return [task.model.backend, downloaded, (loaded - started) / 1000, results, seconds];
  } finally {
    task.model.destroy();
  }
}
