// Whisper, as transformers decodes it. `speech/whisper.py` writes its settings.
import {nextTask} from "./decoder.mjs";
import {Detokenizer} from "./detokenizer.mjs";
import {greedy} from "./sampling.mjs";
import {Transcriber, piecesBetweenPauses} from "./seq2seq.mjs";

const TIMESTAMP_FRAMES = 2;

export function whisperRecognizer(parts) {
  const {model, tokenizer, settings} = parts;
  const {pieceSamples, frameSamples, noTimestamps, rules} = settings;
  const transcriber = new Transcriber(parts);
  const firstTimestamp = noTimestamps === null ? Infinity : noTimestamps + 1;
  const isTimestamp = (id) => id >= firstTimestamp;
  // The tokenizer does not count timestamps among the special tokens that it skips.
  const textOnly = {decode: (ids) => tokenizer.decode(ids.filter((id) => !isTimestamp(id)))};

  async function promptFor(language, signal) {
    const {prompt, task, languages} = settings;
    if (language !== undefined) return [prompt[0], language, ...task];
    if (!prompt.includes(null)) return prompt;
    const [logits, ids] = [await transcriber.logitsAfter([prompt[0]], signal), Object.values(languages)];
    return prompt.map((id) => id ?? ids[greedy(ids.map((id) => logits[id]))]);
  }

  /**
   * Transcribe the window that is encoded. Two timestamps in a row end a segment. If the last segment is unfinished it
   * is dropped, and the result is the frame at which the next window must begin to hear it whole.
   */
  async function readWindow(start, isLong, {emit, onTruncate, signal}) {
    const prompt = isLong || noTimestamps === null ? start : [...start, noTimestamps];
    const [detokenizer, tokens] = [new Detokenizer(textOnly), []];
    let [given, segmentEnd] = [0, undefined];
    function flush(isLast) {
      while (given < tokens.length) {
        const id = tokens[given++];
        emit(detokenizer.push(id, isLast && given === tokens.length), id);
      }
    }
    function onToken(id, isLast) {
      const endsSegment = isTimestamp(id) && isTimestamp(tokens.at(-1));
      if (endsSegment) segmentEnd = tokens.at(-1);
      tokens.push(id);
      if (endsSegment || segmentEnd === undefined) flush(isLast || endsSegment); // The first is never dropped.
    }
    const choose = (scores, all) =>
      greedy(isLong ? timestampScores(scores, all.slice(prompt.length), settings) : scores);
    await transcriber.write(prompt, {choose, onToken, onTruncate, signal});
    const [before, last] = (rules.stop.includes(tokens.at(-1)) ? tokens.slice(0, -1) : tokens).slice(-2);
    if (segmentEnd !== undefined && (isTimestamp(before) || !isTimestamp(last))) {
      return (segmentEnd - firstTimestamp) * TIMESTAMP_FRAMES;
    }
    flush(true);
  }

  return async (all, options) => {
    const {language, signal} = options;
    let prompt;
    for (const samples of noTimestamps === null ? piecesBetweenPauses(all, pieceSamples) : [all]) {
      const spectrogram = new Spectrogram(model.graphs.spectrogram, settings, samples);
      const isLong = spectrogram.frames > pieceSamples / frameSamples;
      // Levels are scaled by the peak of the whole recording.
      let peak = isLong ? await spectrogram.peak(signal) : undefined;
      for (let frame = 0; frame < spectrogram.frames;) {
        const feeds = await spectrogram.window(frame);
        peak ??= feeds.peak;
        const heard = await transcriber
          .withEncoded({...feeds, peak}, signal, async () => {
            prompt ??= await promptFor(language, signal);
            return readWindow(prompt, isLong, options);
          })
          .finally(() => feeds.levels.destroy());
        frame += heard || feeds.frames[0];
      }
    }
  };
}

/** The log-mel spectrogram of a recording, which is computed a window at a time. */
class Spectrogram {
  #graph;
  #settings;
  #samples;
  #length; // A short recording is padded with silence.

  constructor(graph, settings, samples) {
    [this.#graph, this.#settings, this.#samples] = [graph, settings, samples];
    this.#length = Math.max(samples.length, settings.pieceSamples);
    this.frames = Math.floor(this.#length / settings.frameSamples);
  }

  /** The encoder's feeds for the window that begins at this frame. Its `levels` are on the device. */
  async window(frame) {
    const {pieceSamples, frameSamples, fftSamples} = this.#settings;
    const [first, last] = [frame * frameSamples - (fftSamples >> 1), this.#length - 1];
    // The recording is reflected at both ends.
    const samples = new Float32Array(this.#graph.inputs.samples.shape[0]).map(
      (_, index) => this.#samples[last - Math.abs(last - Math.abs(first + index))] ?? 0,
    );
    const frames = Float32Array.of(Math.min(this.frames - frame, Math.floor(pieceSamples / frameSamples)));
    return {...(await this.#graph.run({samples, frames}, {keep: ["levels"]})), frames};
  }

  async peak(signal) {
    let greatest = -Infinity;
    for (let frame = 0; frame < this.frames;) {
      await nextTask();
      signal?.throwIfAborted();
      const {levels, peak, frames} = await this.window(frame);
      levels.destroy();
      [greatest, frame] = [Math.max(greatest, peak[0]), frame + frames[0]];
    }
    return Float32Array.of(greatest);
  }
}

/** Rule out the tokens that would break the form: segments of text, each between two timestamps, in order of time. */
function timestampScores(scores, tokens, {noTimestamps, latestFirstTimestamp, rules}) {
  const first = noTimestamps + 1;
  const [last, before = first] = [tokens.at(-1), tokens.at(-2)];
  const hasClosed = last >= first && before < first;
  scores[noTimestamps] = -Infinity;
  if (hasClosed) scores.fill(-Infinity, 0, rules.stop[0]);
  else if (last >= first) scores.fill(-Infinity, first);
  const latest = tokens.findLast((id) => id >= first);
  if (latest !== undefined) scores.fill(-Infinity, first, hasClosed ? latest : latest + 1);
  if (!tokens.length) scores.fill(-Infinity, 0, first).fill(-Infinity, first + (latestFirstTimestamp ?? Infinity) + 1);
  // A timestamp must come if all of them together are likelier than any other token.
  const best = scores[greedy(scores.subarray(0, first))];
  const odds = scores.subarray(first).reduce((sum, score) => sum + Math.exp(score - best), 0);
  return odds > 1 ? scores.fill(-Infinity, 0, first) : scores;
}
