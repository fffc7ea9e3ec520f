// Choosing a token by its score.

/** The first token with the best score. */
export function greedy(scores) {
  let best = 0;
  for (let id = 0; id < scores.length; id++) {
    if (scores[id] > scores[best]) best = id;
    else if (Number.isNaN(scores[id])) throw new DOMException("The model's logits are not numbers.", "OperationError");
  }
  return best;
}

/** A function that draws from the `topK` best tokens, and of those from the fewest whose probabilities reach `topP`. */
export function sampler({temperature, topK, topP, seed}) {
  const random = seed === undefined ? Math.random : seededRandom(seed);
  return (scores) => {
    const best = greedy(scores);
    const weightOf = (score) => Math.exp((score - scores[best]) / temperature);
    const least = topK < scores.length || topP < 1 ? leastScore(scores, weightOf, topK, topP) : -Infinity;
    const weights = Float64Array.from(scores).map((score) => (score < least ? 0 : weightOf(score)));
    let rest = random() * weights.reduce((sum, weight) => sum + weight);
    const id = weights.findIndex((weight) => (rest -= weight) < 0);
    return id < 0 ? best : id;
  };
}

function leastScore(scores, weightOf, topK, topP) {
  const sorted = scores.toSorted().reverse().subarray(0, topK);
  if (topP === 1) return sorted.at(-1);
  let rest = topP * sorted.reduce((sum, score) => sum + weightOf(score), 0);
  return sorted.find((score) => (rest -= weightOf(score)) <= 0) ?? sorted.at(-1);
}

/** SplitMix64, in which neighbouring seeds give unrelated numbers. */
function seededRandom(seed) {
  let state = BigInt(seed);
  /** @type {(x: bigint, shift: bigint, factor: bigint) => bigint} */
  const mixed = (x, shift, factor) => BigInt.asUintN(64, (x ^ (x >> shift)) * factor);
  return () => {
    state = BigInt.asUintN(64, state + 0x9e3779b97f4a7c15n);
    const bits = mixed(mixed(mixed(state, 30n, 0xbf58476d1ce4e5b9n), 27n, 0x94d049bb133111ebn), 31n, 1n);
    return Number(bits >> 11n) / 2 ** 53;
  };
}
