// The task text-generation.
import {checkCount, kindOf, oneOrEach, withDefaults} from "./arguments.mjs";
import {Decoder} from "./decoder.mjs";
import {Detokenizer} from "./detokenizer.mjs";
import {generate, workQueue} from "./generation.mjs";
import {promptEncoder} from "./prompt.mjs";
import {greedy, sampler} from "./sampling.mjs";

const IDLE_MILLISECONDS = 500;

export function createTask(parts) {
  const {model, tokenizer, settings} = parts;
  const [decoder, encode, inTurn] = [new Decoder(model, settings.cache), promptEncoder(parts), workQueue()];

  // A visitor who takes a moment to type need not wait for the graph for one token, which `load` has not built. If it
  // fails here, it fails again for the first call, which reports that.
  const buildAhead = () =>
    inTurn(() => decoder.logitsAfter([0]).then(() => decoder.logitsAfter([0, 0]))).catch(() => {});
  const idle = model.backend === "webnn" ? setTimeout(buildAhead, IDLE_MILLISECONDS) : undefined;

  async function complete(prompt, options) {
    const {maxNewTokens, temperature, onToken, signal} = options;
    const detokenizer = new Detokenizer(tokenizer, prompt);
    const {tokens, finishReason} = await generate(decoder, prompt, {
      rules: settings.rules,
      maxNewTokens,
      choose: temperature ? sampler(options) : greedy,
      signal,
      onToken(id, isLast) {
        const piece = detokenizer.push(id, isLast);
        onToken?.(piece, id);
      },
    });
    return {text: detokenizer.text, tokens, finishReason};
  }

  return async (input, given) => {
    const options = readGenerationOptions(given, settings.defaults);
    const isBatch = Array.isArray(input) && input.every((item) => typeof item === "string" || Array.isArray(item));
    // The prompts are read now, so the caller may go on to change its messages.
    const prompts = (isBatch ? input : [input]).map(encode);
    clearTimeout(idle);
    const results = await inTurn(() => oneOrEach(prompts, (prompt) => complete(prompt, options)), options.signal);
    return isBatch ? results : results[0];
  };
}

function readGenerationOptions(given, defaults) {
  const options = withDefaults(given, {
    ...defaults,
    temperature: 0,
    seed: undefined,
    onToken: undefined,
    signal: undefined,
  });
  const {maxNewTokens, temperature, topK, topP, seed, onToken, signal} = options;
  const check = (name, holds, wanted) => {
    const shown = typeof options[name] === "number" ? options[name] : kindOf(options[name]);
    if (!holds) throw new TypeError(`${name} must be ${wanted}, not ${shown}.`);
  };
  checkCount("maxNewTokens", maxNewTokens, 0);
  checkCount("topK", topK);
  check("temperature", Number.isFinite(temperature) && temperature >= 0, "a number of at least 0");
  check("topP", Number.isFinite(topP) && topP > 0 && topP <= 1, "a number above 0 and at most 1");
  check("seed", seed === undefined || Number.isInteger(seed), "a whole number");
  check("onToken", onToken === undefined || typeof onToken === "function", "a function");
  check("signal", signal === undefined || signal instanceof AbortSignal, "an AbortSignal");
  const unused = ["topK", "topP", "seed"].filter((name) => given?.[name] !== undefined);
  if (unused.length && given.temperature === undefined) {
    console.warn(`Without a temperature the likeliest token is taken, so these have no effect: ${unused.join(", ")}.`);
  }
  return options;
}
