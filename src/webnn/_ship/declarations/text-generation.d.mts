export interface Message {
  role: string;
  content: string;
}

/** A text to continue, or a chat to answer. A chat needs a model with a chat template. */
export type Prompt = string | readonly Message[];

export interface TaskOptions {
  /** By default what the model's settings say, or else 256. With `Infinity`, only the context limits the reply. */
  maxNewTokens?: number;
  /** Above 0, each token is drawn at random. By default 0, which takes the likeliest. */
  temperature?: number;
  /** Draw from only this many of the likeliest tokens. By default what the model's settings say, or else all. */
  topK?: number;
  /** Draw from only the likeliest tokens whose probabilities reach this. By default as the settings say, or else 1. */
  topP?: number;
  /** A whole number. The same seed gives the same draws. */
  seed?: number;
  /** Called for each token. The pieces join to the result's text; one is empty while a character is incomplete. */
  onToken?: (text: string, id: number) => void;
  /** Aborting it rejects the call with its reason. */
  signal?: AbortSignal;
}

export interface Generated {
  /** The new text, without special tokens. */
  text: string;
  /** The ids of the new tokens, with the one that ended the text. */
  tokens: number[];
  /** "stop" if the model ended the text, "length" at `maxNewTokens`, and "context" if the context is full. */
  finishReason: "stop" | "length" | "context";
}

/** Calls may overlap, and run in order. A prompt that leaves no room in the context is a `RangeError`. */
export interface Task {
  (prompt: Prompt, options?: TaskOptions): Promise<Generated>;
  (prompts: readonly Prompt[], options?: TaskOptions): Promise<Generated[]>;
}
