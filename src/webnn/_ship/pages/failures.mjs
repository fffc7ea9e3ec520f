// Putting into words why the model could not be started, or has stopped.
import {WORKER_URL} from "./client.mjs";

// The errors of an export's downloads, and those of a failed `import()` in Chrome, Firefox and Safari.
const DOWNLOAD_ERROR = /could not be fetched|is cut short|got no data|imported module|Importing a module script/;

/** Resolves to `{title, advice, detail}`. It has `isFinal` if another attempt could not help. */
export async function explainFailure({stage, error}) {
  const detail = error.message;
  if (location.protocol === "file:") {
    const advice = "Browsers run no model from a file. Run “webnn serve .” in this folder, or put it on a static host.";
    return {title: "This page needs a web server", advice, isFinal: true};
  }
  if (stage === "run") {
    const advice = "The device was lost, or it ran out of memory. What you entered is kept.";
    return {title: "The model has stopped", advice, detail};
  }
  const hostFailure = stage === "start" && (await examineHost());
  if (hostFailure) return hostFailure;
  if (DOWNLOAD_ERROR.test(detail)) return downloadFailure(detail);
  const advice = "Try a current version of Chrome, Edge or Firefox, on a device with enough free memory.";
  return {title: "This browser cannot run the model", advice, detail};
}

function downloadFailure(detail) {
  const advice = "Check your connection. If the site is yours, check that the whole folder was uploaded.";
  return {title: "The model could not be downloaded", advice, detail};
}

/** A Worker whose script does not load gives no reason, so this fetches the script to find one. */
async function examineHost() {
  const response = await fetch(WORKER_URL, {cache: "reload"}).catch(() => null);
  if (!response?.ok) {
    return downloadFailure(`${WORKER_URL} could not be fetched${response ? `: status ${response.status}` : ""}.`);
  }
  const type = response.headers.get("Content-Type") ?? "no media type";
  if (/(java|ecma)script/i.test(type)) return null;
  return {
    title: "The server sends scripts with the wrong media type",
    advice: "If the site is yours, set its host to send .mjs files as text/javascript.",
    detail: `${WORKER_URL} came with ${type}.`,
  };
}
