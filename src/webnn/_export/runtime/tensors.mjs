// Results that stay on the device.

// Every export has its own copy of this code. They find each other's tensors by this key, whatever release wrote them.
export const BORROW = Symbol.for("webnn.tensor.borrow");

/**
 * A back end keeps a result in a *storage*: `{read(), free()}`, where `read` resolves to an array of the declared type.
 * One on a device also has its `device`, its `handle` there, and the `form` (type and shape) that it has there.
 */
export function hostStorage(array) {
  return {array, read: async () => array.slice(), free() {}};
}

export class Tensor {
  #storage;
  #life;
  #users = 1; // The owner, and each run or read that has not finished.
  #destroyed = false;

  /** `life` is the signal that aborts when the tensor's device is lost. */
  constructor({dataType, shape}, storage, life) {
    this.dataType = dataType;
    this.shape = Object.freeze([...shape]);
    this.#storage = storage;
    this.#life = life;
  }

  async read() {
    const storage = this[BORROW]("The tensor");
    try {
      return withShape(await storage.read(), this.shape);
    } finally {
      storage.giveBack();
    }
  }

  /** Work that was already started with it still finishes. */
  destroy() {
    if (!this.#destroyed) this.#giveBack();
    this.#destroyed = true;
  }

  [BORROW](what) {
    if (this.#destroyed) throw new TypeError(`${what} was destroyed.`);
    this.#life.throwIfAborted();
    this.#users++;
    return {...this.#storage, giveBack: () => this.#giveBack()};
  }

  #giveBack() {
    if (--this.#users > 0) return;
    this.#storage.free();
    this.#storage = null;
  }
}

/** The property is not enumerable, so the array still compares and serializes as a plain one. */
export function withShape(array, shape) {
  return Object.defineProperty(array, "shape", {value: [...shape], writable: true, configurable: true});
}
