// `pipeline`: loading a model, its tokenizer and their libraries together.
import {Downloads, cacheName} from "../../_export/runtime/downloads.mjs";
import {openTokenizer} from "./tokenizer.mjs";

/**
 * `createTask({model, tokenizer, Template, settings})` gives the function for the task. It has a tokenizer, and jinja's
 * `Template`, only if the `definition` names those libraries.
 */
export async function openPipeline(definition, exported, createTask, given) {
  if (exported._stamp !== definition.stamp) {
    throw new Error("pipeline.mjs and model.mjs belong to different exports. Reload the page, bypassing the cache.");
  }
  if (typeof (given ?? {}) !== "object") throw new TypeError(`pipeline takes options, not ${typeof given}.`);
  const options = given?.dispatch ? {context: given} : {...given};
  const failure = new AbortController();
  const signal = AbortSignal.any([failure.signal, ...(options.signal ? [options.signal] : [])]);
  const [ofModel, ofTokenizer] = sumOfProgress(2, options.onProgress);
  const loading = exported.load({...definition.loadOptions, ...options, signal, onProgress: ofModel});
  try {
    const [model, tokenizer, jinja] = await Promise.all([
      loading,
      definition.tokenizers &&
        fetchTokenizer(definition, {cache: options.cache ?? true, signal, onProgress: ofTokenizer}),
      definition.jinja?.import(),
    ]);
    const task = await createTask({model, tokenizer, Template: jinja?.Template, settings: definition.settings});
    return Object.assign(task, {model});
  } catch (error) {
    failure.abort(error);
    loading.then((model) => model.destroy()).catch(() => {});
    throw error;
  }
}

/** A listener for each of several downloads. */
function sumOfProgress(count, onProgress) {
  const states = Array(count).fill({loaded: 0, total: 0});
  const sum = (name) => states.reduce((total, state) => total + state[name], 0);
  return states.map((_, index) => (state) => {
    states[index] = state;
    // Until the model's size is known, the tokenizer alone would fill a progress bar.
    if (states[0].total) onProgress?.({loaded: sum("loaded"), total: sum("total")});
  });
}

async function fetchTokenizer({url, name, files, tokenizers}, options) {
  const downloads = new Downloads(`${cacheName(url, "pipeline.mjs", name)} tokenizer`, files, options);
  const [{Tokenizer}, parts] = await Promise.all([tokenizers.import(), downloads.fetch(files)]);
  const tokenizer = openTokenizer(Tokenizer, await new Response(new Blob(parts)).json());
  await downloads.stored();
  return tokenizer;
}
