// Checking what a task is called with.

/** The options with their defaults. An undefined option gets its default, and an unknown option is refused. */
export function withDefaults(given, defaults) {
  if (typeof (given ?? {}) !== "object") throw new TypeError(`The options must be an object, not ${kindOf(given)}.`);
  for (const name of Object.keys(given ?? {}).filter((name) => !Object.hasOwn(defaults, name))) {
    const known = Object.keys(defaults).map((known) => JSON.stringify(known));
    throw new TypeError(`There is no option ${JSON.stringify(name)}. The options are ${known.join(", ") || "none"}.`);
  }
  return {...defaults, ...Object.fromEntries(Object.entries(given ?? {}).filter(([, value]) => value !== undefined))};
}

export function checkCount(name, value, least = 1) {
  if (value === Infinity || (Number.isInteger(value) && value >= least)) return value;
  throw new TypeError(`${name} must be a whole number of at least ${least}, not ${String(value)}.`);
}

export function kindOf(value) {
  if (value === null || value === undefined) return String(value);
  return typeof value === "object" ? (value.constructor?.name ?? "an object") : `a ${typeof value}`;
}

/** The result for one input, or for an array the result for each. They run in turn, which bounds the memory. */
export async function oneOrEach(input, work) {
  if (!Array.isArray(input)) return work(input);
  const results = [];
  for (const item of [...input]) results.push(await work(item));
  return results;
}
