// The task feature-extraction.
import {oneOrEach, withDefaults} from "./arguments.mjs";
import {runOnText} from "./text-encoder.mjs";

export function createTask(parts) {
  return async (texts, options) => {
    const {onTruncate} = withDefaults(options, {onTruncate: undefined});
    return oneOrEach(texts, async (text) => (await runOnText(parts, text, onTruncate)).embedding);
  };
}
