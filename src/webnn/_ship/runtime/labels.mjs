// The result of a classifier.

export const DEFAULT_TOP_K = 5;

/** The best labels with their scores. Those with equal scores keep their order. */
export function bestLabels(labels, scores, topK) {
  return labels
    .map((label, index) => ({label, score: scores[index]}))
    .sort((a, b) => b.score - a.score)
    .slice(0, topK);
}
