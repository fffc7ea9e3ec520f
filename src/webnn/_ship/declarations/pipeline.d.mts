import type {LoadOptions, Model} from "./model.mjs";

/** Download the model and what prepares its inputs, and make them ready. `task.model.destroy()` frees them. */
export function pipeline(options?: LoadOptions): Promise<Task & {readonly model: Model}>;
