// A program that uses a pipeline through its declarations.
import {pipeline} from "./pipeline.mjs";

const task = await pipeline();
(await task("text", {onTruncate: ({tokens, maxTokens}) => tokens - maxTokens})) satisfies Float32Array;
(await task(["a", "b"])) satisfies Float32Array[];
// @ts-expect-error An embedding has no labels to choose among.
await task("text", {topK: 1});
