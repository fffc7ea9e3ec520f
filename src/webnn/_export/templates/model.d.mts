/** A Float16Array where the language has one, or else the bits of each number. */
export type HalfArray = typeof globalThis extends {Float16Array: {prototype: infer T}} ? T | Uint16Array : Uint16Array;

/** WebNN's own types if the project has them, as from `@webnn/types`. */
type Global<Name extends string> = typeof globalThis extends Record<Name, {prototype: infer T}> ? T : object;

export type DataType =
  | "float32" | "float16" | "int32" | "uint32" | "int64" | "uint64" | "int8" | "uint8" | "int4" | "uint4";

export type Backend = "webnn" | "webgpu" | "wasm";

export interface Descriptor {
  readonly dataType: DataType;
  readonly shape: readonly Size[];
  /** For a dynamic input, its shape at the `sample` of each dimension. */
  readonly sampleShape?: readonly number[];
  /** For an input that is computed in a narrower type, the values that `run` accepts. For an output, those it can have. */
  readonly range?: readonly [number, number];
  /** What the WebNN graph has in its place, where that differs, or null if it has nothing. */
  readonly inGraph?: {readonly name: string; readonly dataType: DataType; readonly shape: readonly Size[]} | null;
}

export interface Dimension {
  readonly min: number;
  readonly max?: number;
  /** A usual size. The model accepts the samples of all its dimensions together. */
  readonly sample?: number;
  /** True for a dimension that only optional inputs have. */
  readonly unused?: true;
}

/** A result: a flat array in row-major order, which also has a shape. */
export type Shaped<T> = T & WithShape;

/** A result that stayed on the device. It is the caller's to destroy. */
export interface Tensor<T> {
  readonly dataType: DataType;
  readonly shape: readonly number[];
  read(): Promise<Shaped<T>>;
  destroy(): void;
}

/** A flat array will do where its length tells its shape. */
export type Feed<T> = T | {readonly data: T; readonly shape: readonly number[]} | Tensor<T>;

export interface Signature<F, R> {
  readonly inputs: {readonly [Name in keyof F]-?: Descriptor};
  readonly outputs: {readonly [Name in keyof R]: Descriptor};
  readonly dimensions: {readonly [name: string]: Dimension};
}

export interface Runner<F, R> extends Signature<F, R> {
  /** Run once. The outputs in `keep` stay on the device, and the others are new arrays. */
  run<Kept extends keyof R = never>(
    feeds: {[Name in keyof F]: Feed<NonNullable<F[Name]>>},
    options: {readonly keep?: readonly Kept[]} | undefined,
  ): Promise<{[Name in keyof R]: Name extends Kept ? Tensor<R[Name]> : Shaped<R[Name]>}>;
  run(feeds: {[Name in keyof F]: Feed<NonNullable<F[Name]>>}): Promise<{[Name in keyof R]: Shaped<R[Name]>}>;
}

export interface Model extends Root {
  readonly backend: Backend;
  /** On WebNN, the context. Another model that is loaded on it can take this one's tensors. */
  readonly context: Global<"MLContext"> | undefined;
  /** Resolves when the model is destroyed, or its device is lost. */
  readonly lost: Promise<{message: string}>;
  /** Free the model. Its tensors go too, unless they are on a context that was given to `load`. */
  destroy(): void;
}

export interface LoadOptions {
  /** By default, the first of "webnn", "webgpu" and "wasm" that works. The last two need the fallback. */
  backend?: Backend;
  /** The context for WebNN. By default, a new one. */
  context?: Global<"MLContext">;
  /** Counts bytes. The total grows if a back end fails and the next one has files of its own. */
  onProgress?: (progress: {loaded: number; total: number}) => void;
  signal?: AbortSignal;
  /** Whether to keep the files in Cache Storage. By default, true. */
  cache?: boolean;
  /** Sizes to build for at once, and not in the first run. */
  dims?: {readonly [name: string]: number};
  /** On WebNN, how many sets of sizes keep their graph. By default from 2 to 8, fewer for a larger model. */
  maxGraphs?: number;
  /**
   * On WebNN without constant tensors: whether graphs share the weights of their products, for quick builds, less memory
   * and slower runs. By default they do only while every run has new sizes.
   */
  shareWeights?: boolean | ((dims: Readonly<Record<string, number>>) => boolean);
}

/** Fetch the weights, and make the model ready on a back end. */
export function load(options?: LoadOptions): Promise<Model>;
export function load(context?: Global<"MLContext"> & {[Name in keyof LoadOptions]?: never}): Promise<Model>;
