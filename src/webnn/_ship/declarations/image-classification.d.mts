export interface Score {
  label: string;
  score: number;
}

/** A URL, a Blob, an image, a canvas, a video at its present frame, or anything else that `createImageBitmap` takes. */
export type Picture = string | URL | ImageBitmapSource;

export interface TaskOptions {
  /** How many of the best labels to give. By default 5; `Infinity` gives all. */
  topK?: number;
}

/** The labels of a picture, best first. */
export interface Task {
  (image: Picture, options?: TaskOptions): Promise<Score[]>;
  (images: readonly Picture[], options?: TaskOptions): Promise<Score[][]>;
}
