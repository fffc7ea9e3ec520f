// The top of every page: it starts the model, and shows its download, its back end, its times and its failures.
import {PipelineClient} from "./client.mjs";
import {announce, byId, formatDuration, setShown} from "./dom.mjs";
import {explainFailure} from "./failures.mjs";

const BACKEND_NAMES = {webnn: "WebNN", webgpu: "WebGPU", wasm: "WebAssembly"};

const progressBar = document.querySelector("progress");
let wantedBackend = new URLSearchParams(location.search).get("backend") ?? undefined;
let usedBackend, loadStarted;

export const model = new PipelineClient({onProgress: showProgress, onReady: showReady, onFailure: showFailure});

export function showRunTime(milliseconds, more = "") {
  byId("run-time").textContent = `Ran in ${formatDuration(milliseconds)}${more}`;
}

function showState(state, text) {
  document.body.dataset.state = state;
  byId("state").textContent = text;
  progressBar.hidden = state !== "loading";
}

function showProgress({loaded, total}) {
  const megabytes = (bytes) => (bytes / 1e6).toFixed(total < 1e7 ? 1 : 0);
  progressBar.value = loaded / total;
  const amount = `${megabytes(loaded)} of ${megabytes(total)} MB`;
  showState("loading", loaded < total ? `Downloading the model: ${amount}` : "Preparing the model…");
}

function showReady({backend}) {
  usedBackend = backend;
  showState("ready", `Running on ${BACKEND_NAMES[backend]}`);
  byId("load-time").textContent = `Loaded in ${formatDuration(performance.now() - loadStarted)}`;
  announce("The model is ready.");
}

async function showFailure(failure) {
  const {title, advice, detail = "", isFinal = false} = await explainFailure(failure);
  showState("failed", "Not running");
  byId("load-time").textContent = byId("run-time").textContent = "";
  byId("failure").hidden = false;
  byId("failure-title").textContent = title;
  byId("failure-advice").textContent = advice;
  byId("failure-detail").textContent = detail;
  byId("retry").parentElement.hidden = isFinal;
  byId("use-wasm").hidden = (usedBackend ?? wantedBackend ?? "wasm") === "wasm";
}

function startModel(backend) {
  [wantedBackend, usedBackend, loadStarted] = [backend, undefined, performance.now()];
  setShown(byId("failure"), false, document.querySelector("[data-first]"));
  progressBar.value = 0;
  showState("loading", "Loading the model…");
  model.start(backend);
}

byId("retry").onclick = () => startModel(wantedBackend);
byId("use-wasm").onclick = () => startModel("wasm");
startModel(wantedBackend);
