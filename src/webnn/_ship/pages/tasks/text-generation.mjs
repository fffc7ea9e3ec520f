// The continuation of a text, for a model that has no chat template.
import {generate, onSend} from "../composer.mjs";
import {byId, element} from "../dom.mjs";

onSend(async (prompt) => {
  const continuation = element("span", {id: "continuation"});
  byId("output").replaceChildren(element("span", {className: "prompt"}, prompt), continuation);
  if ((await generate(prompt, continuation, "Try a shorter text.")) === null) byId("output").replaceChildren();
});
