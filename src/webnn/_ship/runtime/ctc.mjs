// Speech recognition with a model that labels each frame. `speech/ctc.py` writes its graph and its settings.
import {nextTask} from "./decoder.mjs";

// What transformers' `clean_up_tokenization_spaces` joins to the word before, in its order.
const SPACED_FORMS = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];
const UNSETTLED = /\s[\s'nvr]*$|$/; // A trailing space, or what may be the start of one of those forms.

export function ctcRecognizer({model, settings}) {
  const {vocabulary, cleansUpSpaces} = settings;
  const cleaned = (text) =>
    cleansUpSpaces ? SPACED_FORMS.reduce((text, form) => text.replaceAll(form, form.trim()), text) : text;

  return async (samples, {emit, signal}) => {
    let [previous, waiting, pending, hasBegun] = [null, undefined, "", false];
    for await (const labels of labelsOfPieces(model, settings, samples, signal)) {
      for (const id of labels) {
        const isNew = vocabulary[id] !== null && vocabulary[id] !== previous;
        previous = vocabulary[id];
        if (!isNew) continue;
        // Each token is emitted when the next arrives, because the last one must carry all the pending text.
        if (waiting !== undefined) {
          const settled = pending.search(UNSETTLED);
          emit(cleaned(pending.slice(0, settled)), waiting);
          pending = pending.slice(settled);
        }
        pending += hasBegun ? vocabulary[id] : vocabulary[id].trimStart();
        [waiting, hasBegun] = [id, hasBegun || pending !== ""];
      }
    }
    if (waiting !== undefined) emit(cleaned(pending.trimEnd()), waiting);
  };
}

/** Pieces overlap, and the frames near a cut are dropped, as in transformers' pipeline with `chunk_length_s`. */
async function* labelsOfPieces(model, {leastSamples, pieceSamples, frameSamples}, samples, signal) {
  if (samples.length < leastSamples) return;
  const [frames, margin] = [pieceSamples, pieceSamples / 6].map((size) => Math.round(size / frameSamples));
  const length = samples.length <= pieceSamples ? pieceSamples : Math.min(frames * frameSamples, pieceSamples);
  for (let start = 0, isLast = false; !isLast; start += (frames - 2 * margin) * frameSamples) {
    await nextTask();
    signal?.throwIfAborted();
    const data = samples.subarray(start, start + length);
    const {tokens} = await model.run({samples: {data, shape: [1, data.length]}});
    isLast = start + length >= samples.length;
    yield tokens.subarray(start ? margin : 0, isLast ? undefined : frames - margin);
  }
}
