/** A Float16Array where the language has one, or else the bits of each number. */
export type HalfArray = typeof globalThis extends {Float16Array: {prototype: infer T}} ? T | Uint16Array : Uint16Array;

/** WebNN's own types if the project has them, as from `@webnn/types`. */
type Global<Name extends string> = typeof globalThis extends Record<Name, {prototype: infer T}> ? T : object;

export type DataType =
  | "float32" | "float16" | "int32" | "uint32" | "int64" | "uint64" | "int8" | "uint8" | "int4" | "uint4";

export interface Descriptor {
  readonly dataType: DataType;
  readonly shape: readonly number[];
  /** The least and greatest value that `run` accepts, for an input that is computed in a narrower type. */
  readonly range?: readonly [number, number];
  /** What `graph` has in its place, where that differs, or null if it has nothing. */
  readonly inGraph?: {readonly name: string; readonly dataType: DataType; readonly shape: readonly number[]} | null;
}

export const inputs: {readonly [Name in keyof Feeds]-?: Descriptor};
export const outputs: {readonly [Name in keyof Results]: Descriptor};

export interface Model {
  readonly graph: Global<"MLGraph">;
  readonly inputs: typeof inputs;
  readonly outputs: typeof outputs;
  /** Run once, on flat arrays in row-major order. The results are new arrays. */
  run(feeds: Feeds): Promise<Results>;
}

/** Fetch the weights and build the graph, on a new context unless one is given. */
export function load(context?: Global<"MLContext">): Promise<Model>;
