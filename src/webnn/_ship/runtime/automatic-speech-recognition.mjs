// The task automatic-speech-recognition.
import {kindOf, withDefaults} from "./arguments.mjs";
import {decodeAudio} from "./audio.mjs";
import {ctcRecognizer} from "./ctc.mjs";
import {workQueue} from "./generation.mjs";
import {seq2seqRecognizer} from "./seq2seq.mjs";
import {whisperRecognizer} from "./whisper.mjs";

const LOUDEST_SAMPLE = 2 ** 31; // A much greater sample would overflow where it is squared.

export function createTask(parts) {
  const {settings} = parts;
  const recognize = {ctc: ctcRecognizer, seq2seq: seq2seqRecognizer, whisper: whisperRecognizer}[settings.kind](parts);
  const inTurn = workQueue();

  return async (audio, given) => {
    const {language, onToken, onTruncate, signal} = readSpeechOptions(given, settings);
    const source = readAudio(audio);
    let text = "";
    function emit(piece, id) {
      signal?.throwIfAborted();
      text += piece;
      onToken?.(piece, id);
    }
    // A file is decoded in its turn, so that calls which wait hold little memory.
    await inTurn(async () => {
      const samples = source instanceof Float32Array ? source : checkSamples(await decodeAudio(source, {signal}));
      if (samples.length) await recognize(samples, {language, emit, onTruncate, signal});
    }, signal);
    return {text};
  };
}

/** Samples are copied, so the caller may reuse its buffer at once. */
function readAudio(audio) {
  if (audio instanceof Float32Array) return checkSamples(audio.slice());
  if (typeof audio === "string" || audio instanceof URL || audio instanceof Blob) return audio;
  throw new TypeError(`The audio must be a URL, a Blob, or a mono Float32Array at 16 kHz, not ${kindOf(audio)}.`);
}

function checkSamples(samples) {
  const index = samples.findIndex((sample) => !(Math.abs(sample) <= LOUDEST_SAMPLE));
  if (index < 0) return samples;
  throw new RangeError(`Sample ${index} of the audio is ${samples[index]}, but samples should be from -1 to 1.`);
}

function readSpeechOptions(given, settings) {
  const defaults = {language: undefined, onToken: undefined, onTruncate: undefined, signal: undefined};
  const options = withDefaults(given, defaults);
  for (const [name, type] of Object.entries({onToken: Function, onTruncate: Function, signal: AbortSignal})) {
    if (options[name] === undefined || options[name] instanceof type) continue;
    throw new TypeError(`${name} must be of the type ${type.name}, not ${kindOf(options[name])}.`);
  }
  return {...options, language: options.language === undefined ? undefined : languageToken(options.language, settings)};
}

function languageToken(language, {languages = {}, languageNames = {}}) {
  if (typeof language !== "string") throw new TypeError(`language must be a string, not ${kindOf(language)}.`);
  const [name, codes] = [language.toLowerCase(), Object.keys(languages).sort()];
  if (!codes.length) throw new TypeError("This model has no choice of language, so leave out the option language.");
  const code = Object.hasOwn(languageNames, name) ? languageNames[name] : name.split("-")[0];
  if (codes.includes(code)) return languages[code];
  throw new RangeError(`This model lacks the language ${JSON.stringify(language)}. It has ${codes.join(", ")}.`);
}
