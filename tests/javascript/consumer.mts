// A program that uses an export through its declarations.
import {inputs, load} from "./site/model.mjs";

const model = await load();
const {y} = await model.run({x: new Float32Array(inputs.x.shape[0])});
y satisfies Float32Array;
// @ts-expect-error An input must have its declared type.
await model.run({x: new Int32Array(2)});
// @ts-expect-error No input may be left out.
await model.run({});
