// Following an input that changes faster than the model runs.
import {showRunError} from "./dom.mjs";

/**
 * Returns a function to call at each change. `work` never overlaps itself, and after any number of changes it runs once
 * more, so requests do not pile up. Its argument tells whether the input has changed since it began.
 */
export function followChanges(work, results) {
  let isRunning = false;
  let isStale = false;
  return async () => {
    isStale = true;
    if (isRunning) return;
    isRunning = true;
    results.setAttribute("aria-busy", "true");
    while (isStale) {
      isStale = false;
      await work(() => isStale).catch((error) => {
        results.replaceChildren();
        showRunError(error);
      });
    }
    results.removeAttribute("aria-busy");
    isRunning = false;
  };
}
