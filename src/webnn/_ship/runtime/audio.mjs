// Decoding a recording. This module has no imports, so that a page can use it beside a Worker that runs the model.

export const SAMPLE_RATE = 16000;
// A browser decodes the whole file at once, at its own rate: an hour of stereo at 48 kHz is 1.4 GB.
const MAX_FILE_MINUTES = 60;
const SMALL_FILE_BYTES = 2 ** 20; // Speech in a smaller file is far below that limit.

/** The sound of a URL or a Blob as a mono Float32Array at 16 kHz. A Worker has no Web Audio, and cannot call this. */
export async function decodeAudio(source, {signal = undefined} = {}) {
  signal?.throwIfAborted();
  if (typeof OfflineAudioContext === "undefined") {
    throw new DOMException(
      "Audio files cannot be decoded here, because there is no Web Audio, as in a Worker. Decode the file on the " +
        "page's main thread, and pass its samples as a mono Float32Array at 16 kHz.",
      "NotSupportedError",
    );
  }
  const blob = source instanceof Blob ? source : await fetchAudio(source, signal);
  const name = source instanceof Blob ? source["name"] || "The recording" : shortAddress(source);
  // Decoding cannot be stopped, so an abort only stops the wait for it.
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    monoSamples(blob, name)
      .then(resolve, reject)
      .finally(() => signal?.removeEventListener("abort", abort));
  });
}

function shortAddress(url) {
  return String(url).length > 100 ? `${String(url).slice(0, 97)}...` : String(url);
}

async function fetchAudio(url, signal) {
  if (typeof url !== "string" && !(url instanceof URL)) throw new TypeError("The audio must be a URL or a Blob.");
  try {
    const response = await fetch(url, {signal});
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return await response.blob();
  } catch (cause) {
    signal?.throwIfAborted();
    const hint = cause instanceof TypeError ? " A file of another site needs CORS headers." : "";
    throw new Error(`${shortAddress(url)} could not be fetched: ${cause.message.replace(/\.$/, "")}.${hint}`, {cause});
  }
}

async function monoSamples(blob, name) {
  if (!blob.size) throw new TypeError(`${name} is empty.`);
  const minutes = blob.size > SMALL_FILE_BYTES ? (await statedSeconds(blob)) / 60 : 0;
  if (Number.isFinite(minutes) && minutes > MAX_FILE_MINUTES) {
    throw new RangeError(
      `${name} lasts ${Math.ceil(minutes)} minutes, and the limit for a file is ${MAX_FILE_MINUTES}. Split it into parts.`,
    );
  }
  const context = new OfflineAudioContext(1, 1, SAMPLE_RATE); // It resamples what it decodes.
  const decoded = await context.decodeAudioData(await blob.arrayBuffer()).catch((cause) => {
    throw new TypeError(`${name} holds no audio that this browser can decode.`, {cause});
  });
  const samples = new Float32Array(decoded.length);
  for (let channel = 0; channel < decoded.numberOfChannels; channel++) {
    const data = decoded.getChannelData(channel);
    for (let i = 0; i < data.length; i++) samples[i] += data[i] / decoded.numberOfChannels;
  }
  return samples;
}

/** The length that a file's header gives. It is not finite if there is none, as in a MediaRecorder's files. */
async function statedSeconds(blob) {
  const [element, url] = [new Audio(), URL.createObjectURL(blob)];
  await new Promise((resolve) => {
    Object.assign(element, {preload: "metadata", onloadedmetadata: resolve, onerror: resolve, src: url});
    setTimeout(resolve, 2000); // A hidden tab loads no media.
  });
  const {duration} = element;
  element.removeAttribute("src");
  element.load();
  URL.revokeObjectURL(url);
  return duration;
}
