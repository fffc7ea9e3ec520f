// A program that uses a pipeline through its declarations.
import {pipeline} from "./pipeline.mjs";

const task = await pipeline();
const {signal} = new AbortController();
for (const audio of ["speech.wav", new Blob(), new Float32Array(16000)]) {
  (await task(audio, {signal, onToken: (text) => text.length})).text satisfies string;
}
// @ts-expect-error Samples are floats.
await task(new Int16Array(16000));
