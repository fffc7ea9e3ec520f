// What every page does with its elements. Text from the user or the model enters a page only as text nodes.

export const byId = (id) => document.getElementById(id);

/** @type {(tag: string, properties: object, ...children: (Node | string)[]) => HTMLElement} */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Show or hide an element. If it is hidden while it has the focus, the focus moves to `nextFocus`. */
export function setShown(target, isShown, nextFocus) {
  if (!isShown && target.contains(document.activeElement)) nextFocus.focus();
  target.hidden = !isShown;
}

/** Tell a screen reader. Results are not live regions themselves, which would be read out at every token. */
export function announce(text) {
  byId("announcement").textContent = text;
}

/** Show a remark on the last input, or with "" remove it. */
export function showNotice(text, className = "") {
  if (byId("notice").textContent !== text) Object.assign(byId("notice"), {textContent: text, className});
}

export const showError = (text) => showNotice(text, "error");
export const showRunError = (error) => showError(`The model could not run on this input. ${error.message}`);

export const formatCount = (count) => Number(count).toLocaleString("en");

export function formatDuration(milliseconds) {
  if (milliseconds >= 999.5) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${milliseconds.toFixed(milliseconds < 9.95 ? 1 : 0)} ms`;
}
