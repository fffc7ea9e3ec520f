// What the two pages for text generation share: the box for a prompt, its buttons and its options.
import {announce, byId, formatCount, setShown, showError, showNotice, showRunError} from "./dom.mjs";
import {model, showRunTime} from "./shell.mjs";

export const promptBox = document.querySelector("textarea");

const composer = document.querySelector("form");
const sendButton = /** @type {HTMLButtonElement} */ (byId("send"));
const CONTEXT = `${formatCount(document.body.dataset.contextLength)} tokens`;
let generation; // The AbortController of the generation under way.

export function onSend(send) {
  composer.onsubmit = (event) => {
    event.preventDefault();
    promptBox.focus();
    if (!generation && promptBox.value.trim()) send(promptBox.value);
  };
  promptBox.onkeydown = (event) => {
    // Safari ends a composition before the keydown that confirms it, and marks that only by its key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    composer.requestSubmit();
  };
  // A browser cannot point to a bad option while it is folded away.
  composer.addEventListener("invalid", () => (composer.querySelector("details").open = true), true);
  byId("stop").onclick = stopGenerating;
  document.onkeydown = (event) => void (event.key === "Escape" && !event.isComposing && stopGenerating());
}

export function stopGenerating() {
  generation?.abort();
}

/**
 * Stream the model's text into an element. Resolves to that text, or to null if the call ended before it gave any.
 * `whenFull` is the advice for a full context. `update` makes each change to the text, so that it can scroll too.
 */
export async function generate(input, target, whenFull, update = (change) => change()) {
  const filled = [...new FormData(composer)].filter(([, value]) => value !== "");
  const options = Object.fromEntries(filled.map(([name, value]) => [name, Number(value)]));
  const onText = (text) => update(() => (target.textContent = text));
  const {signal} = setGeneration(new AbortController(), target);
  showNotice("");
  try {
    const {result, milliseconds, firstToken} = await model.run(input, {options, onText, signal});
    const count = result.tokens.length;
    const rate = (1000 * (count - 1)) / (milliseconds - firstToken);
    showRunTime(milliseconds, count > 1 && Number.isFinite(rate) ? `, ${rate.toFixed(1)} tokens/s` : "");
    onText(result.text);
    announce(result.text);
    if (result.finishReason === "context") showNotice(`The model’s context of ${CONTEXT} is full. ${whenFull}`);
    else if (result.finishReason === "length") {
      showNotice(`The text reached the limit of ${formatCount(count)} new tokens. You can raise that under Options.`);
    } else if (!result.text.trim()) showNotice("The model ended without writing anything.");
    return result.text;
  } catch (error) {
    if (signal.aborted) announce("Stopped.");
    else if (error.name === "RangeError" && error.message.includes("context")) {
      showError(`This does not fit in the model’s context of ${CONTEXT}. ${whenFull}`);
    } else showRunError(error);
    return target.textContent || null;
  } finally {
    setGeneration(undefined, target);
  }
}

function setGeneration(controller, target) {
  sendButton.disabled = target.classList.toggle("writing", Boolean(controller));
  setShown(byId("stop"), Boolean(controller), promptBox);
  return (generation = controller);
}
