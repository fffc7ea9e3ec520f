export interface Score {
  label: string;
  score: number;
}

export interface TaskOptions {
  /** How many of the best labels to give. By default 5; `Infinity` gives all. */
  topK?: number;
  /** Called for a text that has more tokens than the model takes, and so is cut. */
  onTruncate?: (lengths: {tokens: number; maxTokens: number}) => void;
}

/** The labels of a text, best first. */
export interface Task {
  (text: string, options?: TaskOptions): Promise<Score[]>;
  (texts: readonly string[], options?: TaskOptions): Promise<Score[][]>;
}
