// The tokens of a plain prompt or of a chat.
import {kindOf} from "./arguments.mjs";
import {checkTokens} from "./tokenizer.mjs";

/** A function from a string, or an array of messages, to its tokens. */
export function promptEncoder({tokenizer, Template, settings}) {
  const {template, specialTokens, startToken, vocabularySize} = settings;
  let compiled;

  function chatText(messages) {
    if (template === null) {
      throw new DOMException("This model has no chat template, so its prompt must be a string.", "NotSupportedError");
    }
    for (const [index, message] of messages.entries()) {
      if (typeof message?.role !== "string" || typeof message.content !== "string") {
        throw new TypeError(`Message ${index} must have a role and a content that are strings.`);
      }
    }
    compiled ??= new Template(template);
    return compiled.render({...specialTokens, messages, tools: null, documents: null, add_generation_prompt: true});
  }

  return (prompt) => {
    const isPlain = typeof prompt === "string";
    if (!isPlain && !Array.isArray(prompt)) {
      throw new TypeError(`The prompt must be a string or an array of messages, not ${kindOf(prompt)}.`);
    }
    // A template writes the special tokens itself.
    const ids = isPlain ? tokenizer.encode(prompt, true) : tokenizer.encode(chatText(prompt));
    checkTokens(tokenizer, ids, vocabularySize);
    if (!ids.length && startToken === null) throw new RangeError("The prompt is empty, and this model needs a token.");
    return ids.length ? ids : [startToken];
  };
}
