// The back ends "webgpu" and "wasm", on onnxruntime-web. They have the interface of WebNNBackend.

// Several exports may load the same engine. It is set up once, and takes one call at a time from all of them.
const SHARED = Symbol.for("webnn.engine");

function inTurn(engine, work) {
  const result = engine.queue.then(work);
  engine.queue = result.then(
    () => {},
    () => {},
  );
  return result;
}

// The engine keeps no other type on the GPU.
const GPU_TYPES = ["float32", "float16", "int32", "uint32", "int64", "uint8"];

export class OrtBackend {
  #engine;
  #models;
  #helpers;
  #sessions = new Map();
  #tensors = new Set(); // The tensors on the GPU, which no garbage collector frees.
  #reportLoss;
  #isDestroyed = false;

  /** `models` has the ONNX model of each of the export's graphs, in order, and the options of its session. */
  static async open(name, url, parts, models, helpers) {
    const ort = await import(/* @vite-ignore */ /* webpackIgnore: true */ url.href);
    const binary = parts.length > 1 ? await new Blob(parts).arrayBuffer() : parts[0];
    if (!ort.env[SHARED]) {
      ort.env.logLevel = "error";
      ort.env.wasm.wasmBinary = binary;
      ort.env.wasm.numThreads = globalThis.crossOriginIsolated ? Math.min(navigator.hardwareConcurrency ?? 1, 4) : 1;
      ort.env[SHARED] = {ort, queue: Promise.resolve()};
    }
    return new OrtBackend(name, ort.env[SHARED], models, helpers);
  }

  constructor(name, engine, models, helpers) {
    this.name = name;
    this.lost = new Promise((resolve) => (this.#reportLoss = resolve));
    this.#engine = engine;
    this.#models = models;
    this.#helpers = helpers;
  }

  /** The engine takes dynamic sizes, so each graph needs one session. */
  async open(graphs) {
    for (const [index, graph] of graphs.entries()) {
      const model = this.#models[index];
      const session = await inTurn(this.#engine, () => this.#createSession(graph, model));
      this.#sessions.set(graph, {session, model});
      if (this.#isDestroyed) return this.destroy();
    }
    this.#helpers = {...this.#helpers, weight: null};
    if (this.name !== "webgpu") return;
    this.device = await this.#engine.ort.env.webgpu.device;
    this.device.lost.then(this.#reportLoss);
  }

  #createSession(graph, {constants, outputs, cpuNodes, config}) {
    const bytes = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    const {model, ...weights} = constants(this.#helpers.weight, this.#helpers.onLoad);
    const onGpu = outputs.filter(
      ([name]) => this.name === "webgpu" && GPU_TYPES.includes(graph.outputs[name].dataType),
    );
    return this.#engine.ort.InferenceSession.create(model.data(), {
      executionProviders: [{name: this.name, forceCpuNodeNames: cpuNodes}],
      externalData: Object.entries(weights).map(([path, weight]) => ({path, data: bytes(weight.data())})),
      preferredOutputLocation: Object.fromEntries(onGpu.map(([, id]) => [id, "gpu-buffer"])),
      logSeverityLevel: 3,
      extra: structuredClone(config),
    });
  }

  seal() {}

  async prepare() {}

  takes(storage) {
    return this.device !== undefined && storage.device === this.device;
  }

  async run(graph, {dims, describe}, feeds) {
    const {session, model} = this.#sessions.get(graph);
    const {zeros, checkConditions} = this.#helpers;
    checkConditions(graph, dims, model.sizes?.(dims).conditions ?? [], RangeError);
    const inputs = model.inputs.map(([name, id]) => {
      const [descriptor, feed] = [describe(graph.inputs[name]), feeds.get(name)];
      return [
        id,
        feed?.handle ?? new this.#engine.ort.Tensor(descriptor.dataType, feed ?? zeros(descriptor), descriptor.shape),
      ];
    });
    const wanted = model.outputs.filter(([name]) => !describe(graph.outputs[name]).shape.includes(0));
    const results = await inTurn(this.#engine, () =>
      session.run(
        Object.fromEntries(inputs),
        wanted.map(([, id]) => id),
      ),
    );
    return new Map(wanted.map(([name, id]) => [name, this.#storage(results[id], describe(graph.outputs[name]))]));
  }

  #storage(tensor, descriptor) {
    const {convert, zeros, hostStorage} = this.#helpers;
    if (tensor.location === "cpu") {
      const array = convert(tensor.data, tensor.type, descriptor);
      return {...hostStorage(array), take: async () => array};
    }
    const read = () => readBuffer(this.device, tensor.gpuBuffer, zeros(descriptor));
    this.#tensors.add(tensor);
    return {device: this.device, handle: tensor, form: descriptor, read, free: () => this.#free(tensor)};
  }

  #free(tensor) {
    if (this.#tensors.delete(tensor)) inTurn(this.#engine, () => tensor.dispose());
  }

  destroy() {
    this.#isDestroyed = true;
    this.#tensors.forEach((tensor) => this.#free(tensor));
    for (const {session} of this.#sessions.values()) inTurn(this.#engine, () => session.release());
    this.#sessions.clear();
  }
}

/** The engine's own `getData` would move the tensor off the GPU. */
async function readBuffer(device, buffer, array) {
  const size = Math.ceil(array.byteLength / 4) * 4;
  const staging = device.createBuffer({size, usage: GPUBufferUsage.COPY_DST | GPUBufferUsage.MAP_READ});
  try {
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, staging, 0, size);
    device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    new Uint8Array(array.buffer).set(new Uint8Array(staging.getMappedRange(), 0, array.byteLength));
    return array;
  } finally {
    staging.destroy();
  }
}
