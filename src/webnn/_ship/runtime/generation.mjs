// The token loop, and the queue of its callers.
import {unless} from "../../_export/runtime/downloads.mjs";
import {applyRules} from "./logits.mjs";
import {greedy} from "./sampling.mjs";

/**
 * Resolves to the new `tokens`, with the one that stopped them, and the `finishReason`. The prompt and they make at most
 * `decoder.capacity`. `choose(scores, tokens)` gives a token, and `onToken(id, isLast)` is called with it.
 */
export async function generate(decoder, prompt, options) {
  const {rules, maxNewTokens = Infinity, choose = greedy, onToken, feeds, signal} = options;
  if (prompt.length >= decoder.capacity) {
    throw new RangeError(
      `The context is full: the prompt has ${prompt.length} tokens, and it and the reply must fit in ${decoder.capacity}.`,
    );
  }
  const tokens = [...prompt];
  let finishReason = maxNewTokens ? undefined : "length";
  for (let count = 1; !finishReason; count++) {
    const scores = await decoder.logitsAfter(tokens, {feeds, signal});
    signal?.throwIfAborted();
    applyRules(rules, scores, tokens, count - 1, count === maxNewTokens);
    const id = choose(scores, tokens);
    tokens.push(id);
    if (rules.stop.includes(id)) finishReason = "stop";
    else if (count === maxNewTokens) finishReason = "length";
    else if (tokens.length === decoder.capacity) finishReason = "context";
    onToken?.(id, finishReason !== undefined);
  }
  return {tokens: tokens.slice(prompt.length), finishReason};
}

/** A function that runs each piece of work after the last. An abort rejects at once, even while its work waits. */
export function workQueue() {
  let last = Promise.resolve();
  return (work, signal) => {
    const result = last.then(() => (signal?.throwIfAborted(), work()));
    last = result.then(
      () => {},
      () => {},
    );
    return signal ? unless(signal, result) : result;
  };
}
