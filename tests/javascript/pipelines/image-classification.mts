// A program that uses a pipeline through its declarations.
import {pipeline} from "./pipeline.mjs";

type Scores = {label: string; score: number}[];

const task = await pipeline();
const images = ["cat.jpg", new Blob(), new Image(), document.createElement("canvas"), document.createElement("video")];
for (const image of images) (await task(image, {topK: 3})) satisfies Scores;
(await task(images)) satisfies Scores[];
// @ts-expect-error Bare numbers have no width or height.
await task(new Float32Array(3));
