// A chat.
import {generate, onSend, promptBox, stopGenerating} from "../composer.mjs";
import {byId, element, showNotice} from "../dom.mjs";

const conversation = byId("conversation");
let messages = [];

onSend(async (content) => {
  const history = messages;
  const message = {role: "user", content};
  const reply = element("span", {className: "writing"});
  const rows = [messageRow("user", "You", content), messageRow("assistant", "Model", reply)];
  byId("messages").append(...rows);
  conversation.scrollTop = conversation.scrollHeight;
  promptBox.value = "";

  const advice = history.length ? "Start a new chat to go on." : "Start a new chat with a shorter message.";
  const text = await generate([...history, message], reply, advice, keepAtEnd);
  if (history !== messages) return; // A new chat has begun.
  if (text !== null) return void history.push(message, {role: "assistant", content: text});
  // Chat templates want the roles to alternate, so a message that got no reply goes back into the box.
  rows.forEach((row) => row.remove());
  promptBox.value = [content, promptBox.value].filter(Boolean).join("\n");
});

function messageRow(role, speaker, content) {
  const label = element("h2", {className: "unseen"}, speaker);
  return element("article", {className: role}, label, element("p", {dir: "auto"}, content));
}

/** Follow the reply as it grows, unless the reader has scrolled up. */
function keepAtEnd(change) {
  const wasAtEnd = conversation.scrollHeight - conversation.scrollTop - conversation.clientHeight < 8;
  change();
  if (wasAtEnd) conversation.scrollTop = conversation.scrollHeight;
}

byId("new-chat").onclick = () => {
  messages = [];
  stopGenerating();
  byId("messages").replaceChildren();
  showNotice("");
  promptBox.focus();
};
