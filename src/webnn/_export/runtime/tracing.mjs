// A graph's `record` function is traced first, and then replayed on an MLGraphBuilder. That leaves out the calls that
// are dead at the present sizes, such as those on an empty tensor, and tells which weights must be made ready.
import {Weight, onLoad} from "./weights.mjs";

/** The result of a traced call. If the call returns a list, destructuring this gives an operand for each item. */
class Operand {
  constructor(call, index = undefined) {
    this.call = call;
    this.index = index;
  }

  *[Symbol.iterator]() {
    for (let index = 0; ; index++) yield new Operand(this.call, index);
  }
}

/** A copy of an argument, with a function applied to each operand and weight in it. */
function mapOperands(item, map) {
  if (item instanceof Operand || item instanceof Weight) return map(item);
  if (Array.isArray(item)) return item.map((part) => mapOperands(part, map));
  if (typeof item !== "object") return item;
  return Object.fromEntries(Object.entries(item).map(([name, part]) => [name, mapOperands(part, map)]));
}

/** Returns the `wanted` `outputs`, the `calls` and `inputs` that they need, and the methods that read each weight. */
export function trace(record, wanted) {
  const calls = [];
  const recorder =
    (_, method) =>
    (...args) => {
      // Chromium folds these too, and then refuses the result as an output.
      if (["reshape", "transpose"].includes(method) && args[0] instanceof Weight) return onLoad[method](...args);
      calls.push({method, args});
      return new Operand(calls.at(-1));
    };
  const outputs = Object.entries(record(new Proxy({}, {get: recorder}))).filter(([name]) => wanted.has(name));
  const [live, readers] = [new Set(outputs.map(([, operand]) => operand.call)), new Map()];
  for (const call of [...calls].reverse()) {
    if (!live.has(call)) continue;
    mapOperands(call.args, (x) =>
      x.call ? live.add(x.call) : readers.set(x, [...(readers.get(x) ?? []), call.method]),
    );
  }
  const needed = calls.filter((call) => live.has(call));
  const inputs = new Set(needed.filter(({method}) => method === "input").map(({args}) => args[0]));
  return {outputs, calls: needed, inputs, readers};
}

/** Make the calls on a real builder, given its operand for each weight. Returns the outputs that are not constants. */
export function replay({outputs, calls}, builder, weights) {
  const results = new Map();
  const real = (x) =>
    x.call ? (x.index === undefined ? results.get(x.call) : results.get(x.call)[x.index]) : weights.get(x);
  for (const call of calls) {
    const args = mapOperands(call.args, real);
    // Chromium fails to build a float16 output that is a `concat` of one operand, as it is when the others are empty.
    const isCopy = call.method === "concat" && args[0].length === 1 && args[0][0].dataType === "float16";
    results.set(call, isCopy ? builder.cast(args[0][0], "float16") : builder[call.method](...args));
  }
  return Object.fromEntries(outputs.filter(([, x]) => x.call).map(([name, x]) => [name, real(x)]));
}
