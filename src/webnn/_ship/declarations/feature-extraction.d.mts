export interface TaskOptions {
  /** Called for a text that has more tokens than the model takes, and so is cut. */
  onTruncate?: (lengths: {tokens: number; maxTokens: number}) => void;
}

/** The embedding of a text, pooled and normalized as the model's configuration says. */
export interface Task {
  (text: string, options?: TaskOptions): Promise<Float32Array>;
  (texts: readonly string[], options?: TaskOptions): Promise<Float32Array[]>;
}
