// The task image-classification.
import {checkCount, oneOrEach, withDefaults} from "./arguments.mjs";
import {DEFAULT_TOP_K, bestLabels} from "./labels.mjs";
import {readPicture} from "./pictures.mjs";
import {resizeAndCrop} from "./resampling.mjs";

export function createTask({model, settings}) {
  return async (images, options) => {
    const {topK} = withDefaults(options, {topK: DEFAULT_TOP_K});
    checkCount("topK", topK);
    return oneOrEach(images, async (image) => {
      const {scores} = await model.run({pixels: resizeAndCrop(await readPicture(image), settings)});
      return bestLabels(settings.labels, scores, topK);
    });
  };
}
