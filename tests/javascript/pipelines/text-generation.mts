// A program that uses a pipeline through its declarations.
import {pipeline} from "./pipeline.mjs";

const task = await pipeline();
const {signal} = new AbortController();
const result = await task("Once", {maxNewTokens: 9, temperature: 0.7, topK: 40, topP: 0.9, seed: 1, signal});
result satisfies {text: string; tokens: number[]; finishReason: "stop" | "length" | "context"};
await task([{role: "user", content: "Hello"}], {onToken: (text, id) => text.length + id});
// @ts-expect-error A message has a role.
await task([{content: "Hello"}]);
// @ts-expect-error There is no such option.
await task("Once", {max_new_tokens: 9});
