export interface TaskOptions {
  /** What is spoken, such as "de" or "german", for a model that knows several languages. By default it is detected. */
  language?: string;
  /** Called for each token. The texts, some of which are empty, join to the result's. */
  onToken?: (text: string, id: number) => void;
  /** Called for a piece of audio whose text reaches the model's limit, and so may be cut. */
  onTruncate?: (lengths: {maxTokens: number}) => void;
  /** Stops the call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** The text of a recording. A Float32Array has one channel at 16 kHz; in a Worker, the audio must have that form. */
export interface Task {
  (audio: string | URL | Blob | Float32Array, options?: TaskOptions): Promise<{text: string}>;
}
