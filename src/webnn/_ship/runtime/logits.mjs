// The logits processors that a model's generation settings ask for, in the order in which transformers applies them.

/**
 * Change the `scores` of the token after `tokens`, of which the last `generated` are new. `rules` is what
 * `decoding/rules.py` wrote.
 */
export function applyRules(rules, scores, tokens, generated, isLast) {
  const {repetitionPenalty: penalty, noRepeatNgram: size, forcedFirst, forcedLast} = rules;
  const completes = (ids) =>
    ids.length <= tokens.length && ids.slice(0, -1).every((id, at) => id === tokens.at(at + 1 - ids.length));
  const setAll = (ids, score) => ids.forEach((id) => (scores[id] = score));

  for (const [ids, bias] of rules.biases) if (completes(ids)) scores[ids.at(-1)] += bias;
  if (penalty !== 1) {
    for (const id of new Set(tokens)) scores[id] = scores[id] < 0 ? scores[id] * penalty : scores[id] / penalty;
  }
  const ngrams = size ? tokens.slice(size - 1).map((_, at) => tokens.slice(at, at + size)) : [];
  for (const ids of [...ngrams, ...rules.banned]) if (completes(ids)) scores[ids.at(-1)] = -Infinity;
  if (tokens.length < rules.minLength || generated < rules.minNewTokens) setAll(rules.stop, -Infinity);
  for (const forced of [tokens.length === 1 ? forcedFirst : [], isLast ? forcedLast : []]) {
    if (forced.length) scores.fill(-Infinity);
    setAll(forced, 0);
  }
  setAll(rules.suppressed, -Infinity);
  const firstIsForced = forcedFirst.length > 0 && tokens.length - generated === 1;
  if (generated === Number(firstIsForced)) setAll(rules.suppressedFirst, -Infinity);
}
