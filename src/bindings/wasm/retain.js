// retain for browsers, workers and Node.js. retain.d.ts describes it.
export { RetainError } from "./arguments.js";
export { memoryBytes } from "./bridge.js";
export { Model } from "./model.js";
export { Retention, State } from "./retention.js";
export { Scorer } from "./scorer.js";
export { Stream } from "./stream.js";
