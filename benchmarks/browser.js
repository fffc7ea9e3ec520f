// The browser's side of browser.py. It leaves its functions in `globalThis.bench`.
() => {
  const runs = {};
  const typed = ({type, values}) => (type === "int64" ? BigInt64Array.from(values, BigInt) : Float32Array.from(values));
  const mapped = (object, map) => Object.fromEntries(Object.entries(object).map(([name, item]) => [name, map(item)]));

  let dispatches = 0;
  const {dispatch} = MLContext.prototype;
  MLContext.prototype.dispatch = function (...given) {
    dispatches++;
    return dispatch.apply(this, given);
  };

  const openers = {
    async ours({folder, options}) {
      const model = await (await import(`${folder}/model.mjs`)).load(options);
      return (feeds) => {
        const inputs = mapped(feeds, (x) => ({data: typed(x), shape: x.shape}));
        return async () => Object.values(await model.run(inputs))[0];
      };
    },
    async peer({file, build, provider, dims}) {
      const download = fetch(file).then((response) => response.arrayBuffer()); // It overlaps the engine's.
      const ort = await import(`/package/dist/${build}`);
      ort.env.wasm.numThreads = Math.min(navigator.hardwareConcurrency, 4); // As an export does.
      const options = {executionProviders: [provider], freeDimensionOverrides: dims, logSeverityLevel: 3};
      const session = await ort.InferenceSession.create(await download, options);
      return (feeds) => {
        const inputs = mapped(feeds, (x) => new ort.Tensor(x.type, typed(x), x.shape));
        return async () => Object.values(await session.run(inputs))[0].data;
      };
    },
  };

  globalThis.bench = {
    /** Load a model and run it once. */
    async open(name, kind, settings, feeds) {
      const [start, before] = [performance.now(), dispatches];
      const bind = await openers[kind](settings);
      runs[name] = {bind, run: bind(feeds)};
      const result = await runs[name].run();
      const seconds = (performance.now() - start) / 1000;
      const fetched = performance.getEntriesByType("resource").map((entry) => new URL(entry.name).pathname);
      return {seconds, graphs: dispatches - before, fetched, result: Array.from(result)};
    },
    /** The mean time of some runs, on the same feeds as before unless others are given. */
    async time(name, count, feeds) {
      const run = feeds ? runs[name].bind(feeds) : runs[name].run;
      const start = performance.now();
      for (let i = 0; i < count; i++) await run();
      return (performance.now() - start) / 1000 / count;
    },
  };
}
