// Reading a picture's pixels as transformers' pipeline does: upright, with no colour management, and ignoring alpha.
import {kindOf} from "./arguments.mjs";

const BITMAP_OPTIONS = /** @type {const} */ ({premultiplyAlpha: "none", colorSpaceConversion: "none"});

/** Resolves to `{data, width, height}`, in RGBA. */
export async function readPicture(source) {
  const bitmap = await bitmapOf(source);
  try {
    const {width, height} = bitmap;
    const context = new OffscreenCanvas(width, height).getContext("2d", {willReadFrequently: true});
    context.drawImage(bitmap, 0, 0);
    const {data} = context.getImageData(0, 0, width, height);
    if (context.isContextLost?.())
      throw new RangeError(`A picture of ${width} by ${height} is too large for a canvas.`);
    if (!isOpaque(data)) await readStraightAlpha(bitmap, data);
    return {data, width, height};
  } finally {
    bitmap.close();
  }
}

async function bitmapOf(source) {
  const isAddress = typeof source === "string" || source instanceof URL;
  const given = isAddress ? await fetchPicture(source) : source;
  try {
    if (globalThis.HTMLImageElement && given instanceof HTMLImageElement) await given.decode();
    return await createImageBitmap(given, BITMAP_OPTIONS);
  } catch (error) {
    const message =
      error instanceof TypeError
        ? `The picture must be a URL, a Blob, an image, a canvas or a video, not ${kindOf(source)}.`
        : `${isAddress ? source : `The ${kindOf(source)}`} is not a picture that this browser can read: ${error.message}`;
    throw new TypeError(message, {cause: error});
  }
}

async function fetchPicture(address) {
  try {
    const response = await fetch(address);
    if (!response.ok) throw new Error(`status ${response.status}`);
    return await response.blob();
  } catch (error) {
    throw new Error(`${address} could not be fetched: ${error.message}.`, {cause: error});
  }
}

function isOpaque(data) {
  for (let i = 3; i < data.length; i += 4) if (data[i] !== 255) return false;
  return true;
}

/** A canvas multiplies colours by their alpha, and so loses them. A video frame, in its own format, does not. */
async function readStraightAlpha(bitmap, data) {
  const frame = globalThis.VideoFrame && new VideoFrame(bitmap, {timestamp: 0});
  if (!["RGBA", "BGRA"].includes(frame?.format)) {
    frame?.close();
    return console.warn(
      "This browser loses the colours of transparent pixels, so the result may differ from Python's.",
    );
  }
  const [stored, red] = [new Uint8Array(data.length), frame.format.indexOf("R")];
  const {first, across, down} = uprightSteps(frame);
  await frame.copyTo(stored).finally(() => frame.close());
  for (let y = 0, to = 0; y < bitmap.height; y++) {
    for (let x = 0; x < bitmap.width; x++, to += 4) {
      const from = 4 * (first + x * across + y * down);
      data[to] = stored[from + red];
      data[to + 1] = stored[from + 1];
      data[to + 2] = stored[from + 2 - red];
    }
  }
}

/** How to walk a frame's pixels, which are shown turned clockwise by its `rotation` and then mirrored if it has `flip`. */
function uprightSteps({visibleRect: {width, height}, rotation = 0, flip = false}) {
  const [unflipped, down] = {0: [1, width], 90: [-width, 1], 180: [-1, -width], 270: [width, -1]}[rotation];
  const across = flip ? -unflipped : unflipped;
  const [columns, rows] = rotation % 180 ? [height, width] : [width, height];
  return {first: -Math.min(across, 0) * (columns - 1) - Math.min(down, 0) * (rows - 1), across, down};
}
