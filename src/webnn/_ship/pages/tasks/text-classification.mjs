// A text box, with the scores of its text.
import {formatCount, showNotice} from "../dom.mjs";
import {followChanges} from "../latest.mjs";
import {scoreList, showLabels} from "../scores.mjs";
import {model, showRunTime} from "../shell.mjs";

const textBox = document.querySelector("textarea");

const classify = followChanges(async (isStale) => {
  if (!textBox.value.trim()) {
    showLabels([]);
    return showNotice("");
  }
  const {result, milliseconds, truncated} = await model.run(textBox.value, {options: {topK: 10}, truncates: true});
  if (isStale()) return;
  showLabels(result);
  showRunTime(milliseconds);
  showNotice(truncated ? describeCut(truncated) : "");
}, scoreList);

function describeCut({tokens, maxTokens}) {
  return `The text has ${formatCount(tokens)} tokens, and the model read only ${formatCount(maxTokens)} of them.`;
}

for (const example of document.querySelectorAll(".example")) {
  example.addEventListener("click", () => {
    textBox.value = example.textContent;
    classify();
  });
}
textBox.oninput = classify;
classify(); // The browser may have restored the text of an earlier visit.
