// A recording from the microphone or a file, with its transcript.
import {SAMPLE_RATE, decodeAudio} from "../../runtime/audio.mjs";
import {announce, byId, element, formatDuration, setShown, showError, showNotice, showRunError} from "../dom.mjs";
import {acceptFiles, showFile} from "../files.mjs";
import {recordMicrophone} from "../microphone.mjs";
import {model, showRunTime} from "../shell.mjs";

const recordButton = byId("record");
const languageMenu = document.querySelector("select");
let source = byId("source").textContent; // What that line says while nothing is being read or recorded.
let newestFile, samples;
let transcription, recording; // The AbortController of each, while it is under way.

async function takeFile(file) {
  newestFile = file;
  byId("source").textContent = `Reading ${file.name}…`;
  const decoded = await decodeAudio(file).catch((error) => error); // A Worker has no Web Audio to do this with.
  if (file !== newestFile) return;
  byId("source").textContent = source = decoded instanceof Error ? source : file.name;
  if (decoded instanceof Error) return showError(decoded.message);
  showFile(document.querySelector("audio"), file);
  samples = decoded;
  transcribe();
}

async function transcribe() {
  showNotice("");
  transcription?.abort();
  const {signal} = (transcription = new AbortController());
  const transcript = element("span", {className: "writing"});
  const onText = (text) => (transcript.textContent = text.trimStart());
  byId("output").replaceChildren(transcript);
  byId("stop").hidden = false;
  try {
    const options = {language: languageMenu.value || undefined};
    const {result, milliseconds, truncated} = await model.run(samples, {options, truncates: true, onText, signal});
    onText(result.text);
    announce(result.text);
    showRunTime(milliseconds, ` for ${formatDuration((1000 * samples.length) / SAMPLE_RATE)} of audio`);
    if (truncated) showNotice("Some words may be missing, because part of the text reached the model’s limit.");
    else if (!result.text.trim()) showNotice("The model heard no words.");
  } catch (error) {
    if (!signal.aborted) showRunError(error);
  }
  transcript.className = "";
  if (!transcript.textContent) transcript.remove();
  if (signal === transcription.signal) setShown(byId("stop"), false, recordButton);
}

async function record() {
  const {signal} = (recording = new AbortController());
  const onTime = (seconds) => {
    recordButton.classList.add("recording");
    recordButton.textContent = "Finish recording";
    byId("source").textContent = `Recording: ${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  };
  byId("source").textContent = "Waiting for the microphone…";
  showNotice("");
  document.querySelector("audio").pause();
  const audio = await recordMicrophone(signal, onTime).catch((error) => showError(error.message));
  recording = undefined;
  recordButton.classList.remove("recording");
  recordButton.textContent = "Record";
  byId("source").textContent = source;
  if (audio) takeFile(new File([audio], "Your recording", {type: audio.type}));
}

function offerLanguages(codes) {
  const names = new Intl.DisplayNames("en", {type: "language"});
  const options = codes.map((code) => new Option(/^[a-z]{2,3}$/.test(code) ? names.of(code) : code, code));
  languageMenu.append(...options.sort((a, b) => a.text.localeCompare(b.text)));
  languageMenu.hidden = codes.length < 2;
  languageMenu.onchange = () => samples && transcribe();
}

offerLanguages(document.body.dataset.languages.split(" ").filter(Boolean));
recordButton.onclick = () => {
  if (!recording) record();
  else if (recordButton.classList.contains("recording")) recording.abort();
};
byId("stop").onclick = () => transcription.abort();
document.onkeydown = (event) => void (event.key === "Escape" && transcription?.abort());
acceptFiles(takeFile);
