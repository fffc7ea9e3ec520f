// The browser's side of pipelines.py: one visit to a new page. It resolves to the first result and to the times.
async ({task, name, backend, input, count}) => {
  const stamps = [];
  const onToken = () => stamps.push(performance.now());
  const given = task === "automatic-speech-recognition" ? Float32Array.from(input) : input;

  async function ours() {
    const run = await (await import(`/${name}/pipeline.mjs`)).pipeline({backend});
    return {
      "text-classification": async () => (await run(given))[0].label,
      "feature-extraction": async () => [...(await run(given))],
      "image-classification": async () => (await run(given))[0].label,
      "text-generation": async () => (await run(given, {maxNewTokens: count, onToken})).text,
      "automatic-speech-recognition": async () => (await run(given, {language: "en"})).text.trim(),
    }[task];
  }

  async function peer() {
    const {env, pipeline, TextStreamer} = await import("/transformers/dist/transformers.min.js");
    Object.assign(env, {allowLocalModels: true, allowRemoteModels: false, localModelPath: "/peer/"});
    const engine = `${location.origin}/engine/dist/ort-wasm-simd-threaded.asyncify`; // Its default build.
    env.backends.onnx.wasm.wasmPaths = {mjs: `${engine}.mjs`, wasm: `${engine}.wasm`};
    env.backends.onnx.wasm.numThreads = Math.min(navigator.hardwareConcurrency, 4); // As an export does.
    const run = await pipeline(task, name, {device: "wasm", dtype: "fp32"});
    const generate = () => {
      const options = {skip_prompt: true, callback_function() {}, token_callback_function: onToken};
      return run(given, {max_new_tokens: count, do_sample: false, streamer: new TextStreamer(run.tokenizer, options)});
    };
    return {
      "text-classification": async () => (await run(given))[0].label,
      "feature-extraction": async () => [...(await run(given, {pooling: "mean", normalize: true})).data],
      "image-classification": async () => (await run(given))[0].label,
      "text-generation": async () => (await generate())[0].generated_text.at(-1).content,
      "automatic-speech-recognition": async () => (await run(given, {language: "en"})).text.trim(),
    }[task];
  }

  async function seconds(work) {
    const start = performance.now();
    await work();
    return (performance.now() - start) / 1000;
  }

  let call, result;
  const start = performance.now();
  const first = await seconds(async () => (result = await (call = await (backend ? ours : peer)())()));
  if (task !== "text-generation") {
    const later = await seconds(async () => {
      for (let i = 0; i < count; i++) await call();
    });
    return {result, times: {"first result": first, "later call": later / count}};
  }
  const firstToken = (stamps.splice(0)[0] - start) / 1000;
  await call();
  const token = (stamps.at(-1) - stamps[0]) / 1000 / (stamps.length - 1);
  return {result, times: {"first token": firstToken, [`first ${count} tokens`]: first, "later token": token}};
}
