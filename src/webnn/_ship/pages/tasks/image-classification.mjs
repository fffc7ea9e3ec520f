// A picture, with its scores.
import {showError, showNotice} from "../dom.mjs";
import {acceptFiles, showFile} from "../files.mjs";
import {followChanges} from "../latest.mjs";
import {scoreList, showLabels} from "../scores.mjs";
import {model, showRunTime} from "../shell.mjs";

const picture = document.querySelector("img");
let pictureFile;

const classify = followChanges(async (isStale) => {
  const {result, milliseconds} = await model.run(pictureFile);
  if (isStale()) return;
  showLabels(result);
  showRunTime(milliseconds);
}, scoreList);

let newestFile;
acceptFiles(async (file) => {
  newestFile = file;
  // The Worker decodes the file in the same way. Trying it here gives the answer before the model is ready.
  const bitmap = await createImageBitmap(file).catch(() => null);
  bitmap?.close();
  if (file !== newestFile) return;
  if (!bitmap) return showError(`“${file.name}” is not a picture that this page can read. Try a JPEG, PNG or WebP.`);
  showFile(picture, (pictureFile = file));
  picture.alt = file.name;
  showNotice("");
  showLabels([]);
  classify();
});
