// Running a model on one text: special tokens, truncation and padding.
import {kindOf} from "./arguments.mjs";
import {checkTokens} from "./tokenizer.mjs";

/** `prefix` and `suffix` are the tokens around a text. Each token is `[id, type]`, as is the padding. */
export async function runOnText({model, tokenizer, settings}, text, onTruncate) {
  if (typeof text !== "string") throw new TypeError(`The text must be a string, not ${kindOf(text)}.`);
  const {prompt, prefix, suffix, textType, padding, maxTokens, lengths, truncatesStart} = settings;
  const ids = checkTokens(tokenizer, tokenizer.encode(prompt + text), settings.vocabularySize);
  const room = maxTokens - prefix.length - suffix.length;
  if (ids.length > room) onTruncate?.({tokens: ids.length + prefix.length + suffix.length, maxTokens});
  const kept = truncatesStart ? ids.slice(-room) : ids.slice(0, room);
  const tokens = [...prefix, ...kept.map((id) => [id, textType]), ...suffix];
  if (!tokens.length) throw new RangeError("The text is empty, and this model needs at least one token.");

  const length = lengths.find((length) => length >= tokens.length) ?? tokens.length;
  const columns = {
    input_ids: (i) => (tokens[i] ?? padding)[0],
    token_type_ids: (i) => (tokens[i] ?? padding)[1],
    attention_mask: (i) => Number(i < tokens.length),
    position_ids: (i) => i,
  };
  const feeds = Object.entries(model.inputs).map(([name, {dataType}]) => {
    const numbers = Array.from({length}, (_, i) => columns[name](i));
    const data = dataType === "int64" ? BigInt64Array.from(numbers, BigInt) : Int32Array.from(numbers);
    return [name, {data, shape: [1, length]}];
  });
  return model.run(Object.fromEntries(feeds));
}
