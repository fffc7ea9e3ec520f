// Speech recognition with an encoder and a decoder. `speech/seq2seq.py` writes their graphs and their settings.
import {SAMPLE_RATE} from "./audio.mjs";
import {Decoder, destroyTensors, nextTask} from "./decoder.mjs";
import {Detokenizer} from "./detokenizer.mjs";
import {generate} from "./generation.mjs";

const PAUSE_SAMPLES = SAMPLE_RATE / 5;

/** The graphs, and a decoder's cache. It serves one piece of audio at a time. */
export class Transcriber {
  #encoder;
  #decoder;
  #settings;
  #cross = {}; // The keys and values for cross-attention, on the device.

  constructor({model, settings}) {
    [this.#encoder, this.#settings] = [model.graphs.encoder, settings];
    this.#decoder = new Decoder(model, settings.cache);
  }

  /** Run the encoder, and then the `work` that reads its results. */
  async withEncoded(feeds, signal, work) {
    await nextTask();
    signal?.throwIfAborted();
    this.#cross = await this.#encoder.run(feeds, {keep: Object.keys(this.#encoder.outputs)});
    this.#decoder.reset();
    try {
      return await work();
    } finally {
      destroyTensors(Object.values(this.#cross));
    }
  }

  logitsAfter(tokens, signal) {
    return this.#decoder.logitsAfter(tokens, {feeds: this.#cross, signal});
  }

  /** The new tokens, with the one that ended them. The other options are those of `generate`. */
  async write(prompt, {onTruncate, ...options}) {
    const {rules, maxNewTokens} = this.#settings;
    const feeds = this.#cross;
    const {tokens, finishReason} = await generate(this.#decoder, prompt, {rules, maxNewTokens, feeds, ...options});
    if (finishReason !== "stop") onTruncate?.({maxTokens: tokens.length});
    return tokens;
  }
}

/** For a model of raw audio. */
export function seq2seqRecognizer(parts) {
  const {leastSamples, pieceSamples, prompt} = parts.settings;
  const transcriber = new Transcriber(parts);
  return async (samples, {emit, onTruncate, signal}) => {
    let endsInWord = false;
    for (const data of piecesBetweenPauses(samples, pieceSamples)) {
      if (data.length < leastSamples) continue;
      const detokenizer = new Detokenizer(parts.tokenizer);
      function onToken(id, isLast) {
        const isFirst = !detokenizer.text;
        const piece = detokenizer.push(id, isLast);
        emit(isFirst && endsInWord && /^\S/.test(piece) ? ` ${piece}` : piece, id);
        if (piece) endsInWord = /\S$/.test(piece);
      }
      const feeds = {samples: {data, shape: [1, data.length]}};
      await transcriber.withEncoded(feeds, signal, () => transcriber.write(prompt, {onToken, onTruncate, signal}));
    }
  };
}

/** A word that is cut in two is lost from both pieces, so each ends at the quietest moment of its last third. */
export function* piecesBetweenPauses(samples, most) {
  while (samples.length > most) {
    // No cut is so near the end that the last piece would be too short to understand.
    const latest = Math.min(most, samples.length - most / 6);
    let [cut, least] = [most, Infinity];
    for (let end = Math.floor(latest); end - PAUSE_SAMPLES >= (2 * most) / 3; end -= PAUSE_SAMPLES / 4) {
      const energy = samples.subarray(end - PAUSE_SAMPLES, end).reduce((sum, sample) => sum + sample * sample, 0);
      if (energy < least) [cut, least] = [end - PAUSE_SAMPLES / 2, energy];
    }
    yield samples.subarray(0, cut);
    samples = samples.subarray(cut);
  }
  yield samples;
}
