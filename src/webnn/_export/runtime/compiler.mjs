// Building an MLGraph from a trace. This decides how the graph gets each weight, and owns those that graphs share.
import {byteLength} from "./arrays.mjs";
import {replay} from "./tracing.mjs";

const SHARED_BYTES = 2 ** 16; // A smaller constant is not worth sharing, and a back end may need to see its values.
const INLINE_BYTES = 2 ** 27 - 2 ** 20; // In a private window, Chromium refuses a constant that is much larger.

export class Compiler {
  #context;
  #isShared;
  #strategies;
  #shared = new Map();

  /** `isShared` says whether there will be more than one graph. */
  static async open(context, isShared) {
    return new Compiler(context, isShared, isShared && (await hasConstantTensors(context)));
  }

  constructor(context, isShared, withConstantTensors) {
    this.#context = context;
    this.#isShared = isShared;
    // The ways to give a graph its weights, in order. The next is tried if the browser refuses one.
    this.#strategies = [...(withConstantTensors ? ["constant tensors"] : []), "constants", "small constants"];
  }

  /**
   * Resolves to the `graph`, the `weights` that it takes as inputs, and how many bytes of other weights it copies.
   * With `sharesProducts` the weights of products are inputs too, which makes the build quick and each run slower.
   */
  async compile(traced, sharesProducts) {
    const plans = this.#strategies.map((strategy) =>
      [...traced.readers].map(([weight, readers]) => this.#place(weight, readers, strategy, sharesProducts)),
    );
    let failure;
    for (const [index, places] of plans.entries()) {
      if (index > 0 && String(places) === String(plans[index - 1])) continue;
      try {
        const compiled = await this.#build(traced, places);
        this.#strategies.splice(0, index);
        return compiled;
      } catch (error) {
        failure = error;
      }
    }
    throw failure;
  }

  destroy() {
    this.#shared?.forEach((tensor) => tensor.destroy());
    this.#shared = null;
  }

  #place(weight, readers, strategy, sharesProducts) {
    if (!weight.key || byteLength(weight) < SHARED_BYTES) return "constant";
    if (strategy === "constant tensors") return "constant tensor";
    if (strategy === "small constants" && byteLength(weight) > INLINE_BYTES) return "input";
    const mayReadInput = (method) => method === "gather" || (sharesProducts && ["gemm", "matmul"].includes(method));
    return this.#isShared && readers.every(mayReadInput) ? "input" : "constant";
  }

  async #build(traced, places) {
    const [context, weights, operands, byKey] = [this.#context, new Map(), new Map(), new Map()];
    if (!traced.calls.length) return {graph: undefined, weights, copiedBytes: 0};
    const builder = new MLGraphBuilder(context);
    let copiedBytes = 0;

    const makers = {
      constant(descriptor, weight) {
        copiedBytes += byteLength(weight);
        return builder.constant(descriptor, weight.data());
      },
      "constant tensor": async (descriptor, weight, key) =>
        builder.constant(await this.#share(key, () => context.createConstantTensor(descriptor, weight.data()))),
      input: async (descriptor, weight, key) => {
        let name = `weight ${weights.size}`;
        while (traced.inputs.has(name)) name += "_";
        weights.set(name, await this.#share(key, () => upload(context, descriptor, weight.data())));
        return builder.input(name, descriptor);
      },
    };
    for (const [index, weight] of [...traced.readers.keys()].entries()) {
      const key = weight.key ? `${places[index]} ${weight.key}` : weight; // Weights with equal values are one operand.
      const descriptor = {dataType: weight.dataType, shape: weight.shape};
      if (!byKey.has(key)) byKey.set(key, await makers[places[index]](descriptor, weight, key));
      operands.set(weight, byKey.get(key));
    }
    return {graph: await builder.build(replay(traced, builder, operands)), weights, copiedBytes};
  }

  async #share(key, create) {
    const tensor = this.#shared?.get(key) ?? (await create());
    if (this.#shared?.set(key, tensor)) return tensor;
    tensor.destroy();
    throw new DOMException("The model was destroyed.", "InvalidStateError");
  }
}

async function upload(context, descriptor, array) {
  const tensor = await context.createTensor({...descriptor, writable: true});
  context.writeTensor(tensor, array);
  return tensor;
}

/** Chromium has the method on every back end, but its CPU back end refuses every call. */
async function hasConstantTensors(context) {
  try {
    (await context.createConstantTensor({dataType: "float32", shape: [1]}, new Float32Array(1))).destroy();
    return true;
  } catch {
    return false;
  }
}
