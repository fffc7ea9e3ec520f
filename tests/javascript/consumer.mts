// A program that uses exports through their declarations.
import {type Feeds, type Model, type Results, type Tensor, inputs, load} from "./site/model.mjs";
import * as several from "./several/model.mjs";

const model: Model = await load();
const feeds: Feeds = {x: new Float32Array(inputs.x.shape[0])};
const results: Results = await model.run(feeds);
results.y satisfies Float32Array;
feeds.x.length satisfies number;
model.graph satisfies object;
let [{y: doubled}] = await Promise.all([feeds].map(model.run));
doubled = doubled.map((x) => 2 * x);
(await model.run({x: {data: feeds.x, shape: [2]}})).y.shape satisfies number[];
// @ts-expect-error An input must have its declared type.
await model.run({x: new Int32Array(2)});
// @ts-expect-error No input may be left out.
await model.run({});
// @ts-expect-error Only an output can be kept.
await model.run(feeds, {keep: ["x"]});

declare const context: object | undefined;
await load(context);
await load({context});

const {signal} = new AbortController();
const both = await several.load({backend: "wasm", signal, cache: false, onProgress: ({loaded, total}) => loaded / total});
const {y} = await both.graphs.encoder.run(feeds, {keep: ["y"]});
y satisfies Tensor<Float32Array>;
(await y.read()).shape satisfies number[];
await model.run({x: y});
await both.graphs.decoder.run({x: y, cached: Uint8Array.of(0)});
await both.graphs.decoder.graphs.then_branch.run({x: y, old: y});
// @ts-expect-error This branch reads the cache.
await both.graphs.decoder.graphs.then_branch.run({x: y});
// @ts-expect-error Several models are run by name.
await both.run(feeds);
// @ts-expect-error There is no such back end.
await several.load({backend: "webgl"});
several.graphs.decoder.dimensions.n.min satisfies number;
(await both.lost).message satisfies string;
y.destroy();
both.destroy();
