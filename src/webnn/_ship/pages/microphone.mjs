// Recording from the microphone.

const MICROPHONE_PROBLEMS = {
  NotAllowedError: "This page may not use the microphone. Allow it in the browser’s settings for this site",
  NotFoundError: "No microphone was found. Connect one",
  NotReadableError: "The microphone could not be opened. Close any other program that uses it",
};

/** Resolves to a Blob when the signal aborts or the microphone goes away. `onTime` gets the seconds so far, from 0. */
export async function recordMicrophone(signal, onTime) {
  const stream = await openMicrophone();
  let timer;
  try {
    const recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = ({data}) => resolve(data)));
    const started = performance.now();
    signal.addEventListener("abort", () => recorder.stop());
    recorder.start();
    timer = setInterval(() => onTime(Math.round((performance.now() - started) / 1000)), 1000);
    onTime(0);
    const audio = await recorded;
    if (!audio.size) throw new Error("The recording is empty. Record for a little longer.");
    return audio;
  } finally {
    clearInterval(timer);
    stream.getTracks().forEach((track) => track.stop());
  }
}

async function openMicrophone() {
  if (!navigator.mediaDevices) throw new Error("The microphone works only on an https page. Choose a file instead.");
  try {
    return await navigator.mediaDevices.getUserMedia({audio: true});
  } catch (error) {
    const problem = MICROPHONE_PROBLEMS[error.name] ?? `The microphone did not start (${error.message}). Try again`;
    throw new Error(`${problem}, or choose a file.`, {cause: error});
  }
}
