// Resizing a picture to the same bytes as Pillow gives, which is what a model saw in training.
// Pillow works in fixed point, and rounds to bytes between its two passes. A graph of floats cannot do that exactly, a
// canvas has other filters, and on WebNN each new size of picture would need a new graph.

const FRACTION_BITS = 22;

const sinc = (x) => (x ? Math.sin(Math.PI * x) / (Math.PI * x) : 1);
const cubic = (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4));
const FILTERS = {
  box: {radius: 0.5, weight: (x) => Number(x > -0.5 && x <= 0.5)},
  bilinear: {radius: 1, weight: (x) => Math.max(1 - Math.abs(x), 0)},
  hamming: {radius: 1, weight: (x) => (Math.abs(x) < 1 ? sinc(x) * (0.54 + 0.46 * Math.cos(Math.PI * x)) : 0)},
  bicubic: {radius: 2, weight: (x) => (Math.abs(x) < 2 ? cubic(Math.abs(x)) : 0)},
  lanczos: {radius: 3, weight: (x) => (Math.abs(x) < 3 ? sinc(x) * sinc(x / 3) : 0)},
};

/**
 * The centre of a picture in RGBA after a resize, as RGB. `size` is `[height, width]`, or the shortest edge, or null.
 * Only what the crop keeps is computed, and it is black where it goes beyond the picture.
 */
export function resizeAndCrop({data, width, height}, {size, filter, crop}) {
  const scaled = (edge) => (size === null ? edge : Math.floor((size * edge) / Math.min(width, height)));
  const [newHeight, newWidth] = Array.isArray(size) ? size : [scaled(height), scaled(width)];
  const [rows, columns] = [tapsOf(height, newHeight, crop[0], filter), tapsOf(width, newWidth, crop[1], filter)];
  // The order of the passes changes the rounding. This is that of Pillow 13.
  if (height > newHeight && height - newHeight > 2 * (width - newWidth)) {
    const shorter = filterLines(data, rows, width, 4 * width, 4);
    return filterLines(shorter, columns, crop[0], 3, 3 * width, {isAcross: true});
  }
  const narrower = filterLines(data, columns, height, 4, 4 * width, {isAcross: true});
  return filterLines(narrower, rows, crop[1], 3 * crop[1], 3);
}

/** For each place along one axis of the crop, the `first` place that it reads, and its `weights` from there on. */
function tapsOf(from, to, kept, filter) {
  const [scale, start] = [from / to, Math.floor((to - kept) / 2)];
  let nearest = scale / 2; // Pillow adds up its steps, and the rounding of that sum decides ties.
  for (let place = 0; place < start; place++) nearest += scale;
  return Array.from({length: kept}, (_, index) => {
    const place = start + index;
    if (place < 0 || place >= to) return {first: 0, weights: new Int32Array()};
    if (filter === "nearest" || from === to) {
      const first = Math.floor(nearest);
      nearest += scale;
      return {first, weights: Int32Array.of(1 << FRACTION_BITS)};
    }
    const [{radius, weight}, centre, stretch] = [FILTERS[filter], (place + 0.5) * scale, Math.max(scale, 1)];
    const first = Math.max(Math.trunc(centre - radius * stretch + 0.5), 0);
    const length = Math.min(Math.trunc(centre + radius * stretch + 0.5), from) - first;
    const raw = Array.from({length}, (_, tap) => weight((first + tap - centre + 0.5) * (1 / stretch)));
    const total = raw.reduce((sum, x) => sum + x, 0) || 1;
    return {
      first,
      weights: Int32Array.from(raw, (x) => (x / total) * 2 ** FRACTION_BITS + (x / total < 0 ? -0.5 : 0.5)),
    };
  });
}

/** Filter each of some lines, which are rows if `isAcross` and else columns. The steps are in bytes of the source. */
function filterLines(source, taps, lines, tapStep, lineStep, {isAcross = false} = {}) {
  const result = new Uint8ClampedArray(3 * lines * taps.length);
  for (let line = 0; line < lines; line++) {
    for (let place = 0; place < taps.length; place++) {
      const {first, weights} = taps[place];
      let red = 1 << (FRACTION_BITS - 1),
        green = red,
        blue = red;
      for (let tap = 0, at = line * lineStep + first * tapStep; tap < weights.length; tap++, at += tapStep) {
        red += source[at] * weights[tap];
        green += source[at + 1] * weights[tap];
        blue += source[at + 2] * weights[tap];
      }
      const to = 3 * (isAcross ? line * taps.length + place : place * lines + line);
      result[to] = red >> FRACTION_BITS;
      result[to + 1] = green >> FRACTION_BITS;
      result[to + 2] = blue >> FRACTION_BITS;
    }
  }
  return new Uint8Array(result.buffer);
}
