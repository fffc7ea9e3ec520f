// The task text-classification.
import {checkCount, oneOrEach, withDefaults} from "./arguments.mjs";
import {DEFAULT_TOP_K, bestLabels} from "./labels.mjs";
import {runOnText} from "./text-encoder.mjs";

export function createTask(parts) {
  return async (texts, options) => {
    const {topK, onTruncate} = withDefaults(options, {topK: DEFAULT_TOP_K, onTruncate: undefined});
    checkCount("topK", topK);
    return oneOrEach(texts, async (text) => {
      const {scores} = await runOnText(parts, text, onTruncate);
      return bestLabels(parts.settings.labels, scores, topK);
    });
  };
}
