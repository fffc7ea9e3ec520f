// A list of labels or sentences, each with its score.
import {announce, byId, element} from "./dom.mjs";

export const scoreList = byId("scores");

// A regression model's scores are not in 0..1. After the first such score, the page draws no more bars.
let areProbabilities = true;

export function showLabels(scores) {
  areProbabilities &&= scores.every(({score}) => score >= 0 && score <= 1);
  showScores(scores, areProbabilities);
}

export function showScores(scores, hasBars) {
  const rows = scores.map(({label, score}) => {
    const row = element("li", {}, element("bdi", {}, label), element("data", {value: score}, score.toFixed(4)));
    if (hasBars) row.append(element("span", {className: "bar"}));
    row.style.setProperty("--score", String(Math.max(score, 0)));
    return row;
  });
  scoreList.replaceChildren(...rows);
  if (scores.length) announce(`Best: ${scores[0].label}, ${scores[0].score.toFixed(4)}`);
}
