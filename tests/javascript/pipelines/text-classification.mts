// A program that uses a pipeline through its declarations.
import {type Score, pipeline} from "./pipeline.mjs";

const task = await pipeline({backend: "wasm", onProgress: ({loaded, total}) => loaded / total});
task.model.backend satisfies "webnn" | "webgpu" | "wasm";
(await task("text")) satisfies Score[];
(await task(["a", "b"], {topK: Infinity, onTruncate: ({tokens, maxTokens}) => tokens - maxTokens})) satisfies Score[][];
// @ts-expect-error A text is a string.
await task(1);
// @ts-expect-error There is no such option.
await task("text", {top_k: 1});
// @ts-expect-error There is no such back end.
await pipeline({backend: "webgl"});
task.model.destroy();
