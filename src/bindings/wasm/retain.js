// retain for browsers, workers and Node.js. retain.d.ts describes it.
export { RetainError } from "./arguments.js";
export { memoryBytes } from "./bridge.js";
export { Model, Stream } from "./model.js";
export { Retention, State } from "./retention.js";
