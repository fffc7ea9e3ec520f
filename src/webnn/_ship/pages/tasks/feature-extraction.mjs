// Sentences, ranked by how close their meaning is to a query's.
import {byId, formatCount, showNotice} from "../dom.mjs";
import {followChanges} from "../latest.mjs";
import {scoreList, showScores} from "../scores.mjs";
import {model, showRunTime} from "../shell.mjs";

const MAX_ROWS = 100;

const queryBox = document.querySelector("input");
const sentenceBox = document.querySelector("textarea");
const embeddings = new Map(); // The reply for each text on the page, so that an edit runs the model on that text alone.

const rank = followChanges(async (isStale) => {
  const query = queryBox.value.trim();
  const sentences = [...new Set(sentenceBox.value.split("\n").map((line) => line.trim()))].filter(Boolean);
  const texts = new Set([query, ...sentences]);
  for (const text of embeddings.keys()) if (!texts.has(text)) embeddings.delete(text);
  if (!query || !sentences.length) {
    showScores([], true);
    return showNotice("");
  }
  await embed([...texts], isStale);
  if (isStale()) return;

  const wanted = embeddings.get(query).result;
  const scores = sentences.map((label) => ({label, score: cosine(wanted, embeddings.get(label).result)}));
  showScores(scores.sort((a, b) => b.score - a.score).slice(0, MAX_ROWS), true);
  const cuts = [...texts].map((text) => embeddings.get(text).truncated).filter(Boolean);
  const remarks = [
    cuts.length &&
      `The model reads only ${formatCount(cuts[0].maxTokens)} tokens of a text, ` +
        `so ${cuts.length > 1 ? `${formatCount(cuts.length)} texts were` : "one text was"} cut.`,
    scores.length > MAX_ROWS && `The closest ${MAX_ROWS} of ${formatCount(scores.length)} sentences are shown.`,
  ];
  showNotice(remarks.filter(Boolean).join(" "));
}, scoreList);

async function embed(texts, isStale) {
  const missing = texts.filter((text) => !embeddings.has(text));
  let total = 0;
  try {
    for (const [index, text] of missing.entries()) {
      const reply = await model.run(text, {truncates: true});
      embeddings.set(text, reply);
      showRunTime((total += reply.milliseconds), index ? ` for ${formatCount(index + 1)} texts` : "");
      if (isStale()) return;
      byId("measure").textContent = `reading ${formatCount(index + 1)} of ${formatCount(missing.length)}…`;
    }
  } finally {
    byId("measure").textContent = "cosine similarity";
  }
}

/** Not every model normalizes its embeddings. */
function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, value, index) => sum + value * y[index], 0);
  return dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
}

queryBox.oninput = sentenceBox.oninput = rank;
rank();
