// Taking a file from the file chooser, a drop or a paste.
import {byId, showError} from "./dom.mjs";

export function acceptFiles(onFile) {
  const chooser = document.querySelector("input");
  byId("choose").onclick = () => chooser.click();
  chooser.onchange = () => {
    if (chooser.files.length) onFile(chooser.files[0]);
    chooser.value = ""; // So that choosing the same file again is a change too.
  };

  const take = (event, {files}) => {
    event.preventDefault();
    if (files.length) onFile(files[0]);
    else showError("That is text or a link, not a file. Save the file first, and then choose it here.");
  };
  const setDragging = (isDragging) => document.body.classList.toggle("dragging", isDragging);
  // The whole page takes drops, because the browser would leave it to show a file that missed the target.
  document.ondragover = (event) => {
    event.preventDefault();
    setDragging(true);
  };
  document.ondragleave = () => setDragging(false);
  document.ondrop = (event) => {
    setDragging(false);
    take(event, event.dataTransfer);
  };
  document.onpaste = (event) => take(event, event.clipboardData);
}

/** Show a file in an image or audio element, and free the one that was there. */
export function showFile(target, file) {
  URL.revokeObjectURL(target.src);
  target.src = URL.createObjectURL(file);
  target.hidden = false;
}
