// Texts, conversations and frames going through a model.
import * as check from "./arguments.js";
import { RetainError } from "./arguments.js";
import { Handle, asNumber, asText, call } from "./bridge.js";
import { addressOf } from "./model.js";

/** Ends each text of a list. UTF-8 never has it. */
const TEXT_END = 0xff;
const NO_LIMIT = -1;
const REPLY_OPTIONS = {
  maxTokens: undefined,
  temperature: undefined,
  topK: undefined,
  topP: undefined,
  minP: undefined,
  repetitionPenalty: undefined,
  repetitionWindow: undefined,
  seed: undefined,
  stop: undefined,
};

function seedOf(seed) {
  if (typeof seed !== "bigint") return BigInt(check.integer("seed", seed, Number.MAX_SAFE_INTEGER));
  if (BigInt.asUintN(64, seed) === seed) return seed;
  throw new RetainError(`seed must be from 0 to 2n ** 64n - 1n, not ${seed}`);
}

function stopsOf(stop) {
  const stops = typeof stop === "string" ? [stop] : check.list("stop", stop, "a string or a list");
  return Uint8Array.from(Array.from(stops).flatMap((one) => [...check.text("stop", one), TEXT_END]));
}

function limitOf(name, value) {
  return value === Infinity ? NO_LIMIT : check.integer(name, value, Number.MAX_SAFE_INTEGER);
}

function nativeOptions(options) {
  const optional = (name, as) => check.optional(name, options[name], as);
  const { seed, stop, pause = false } = options;
  const reply = call(
    "generate_options",
    optional("maxTokens", limitOf),
    optional("repetitionPenalty", check.number),
    optional("repetitionWindow", check.integer),
    optional("temperature", check.number),
    optional("topK", check.integer),
    optional("topP", check.number),
    optional("minP", check.number),
    seed !== undefined,
    seed === undefined ? 0n : seedOf(seed),
    stop !== undefined,
    stopsOf(stop === undefined ? [] : stop),
    check.boolean("pause", pause),
  );
  return new Handle("the options", reply);
}

/** In place of a model, it makes a Stream from what another has. */
class Fork {
  constructor(sizes, reply) {
    Object.assign(this, { ...sizes, reply });
  }
}

function create(model, options) {
  const defaults = { system: undefined, undo: 0, tokenLimit: 0, keep: undefined, draft: 8 };
  const { system, undo, tokenLimit, keep, draft } = check.options("options", options, defaults);
  const memory = [
    addressOf(model),
    check.integer("undo", undo),
    check.integer("tokenLimit", tokenLimit),
    check.optional("keep", keep, check.integer),
  ];
  if (model.inputDim > 0 && system === undefined) return call("frames_create", ...memory);
  return call(
    "stream_create",
    ...memory,
    check.integer("draft", draft),
    system !== undefined,
    check.text("system", system === undefined ? "" : system),
  );
}

export class Stream {
  #sizes;
  #handle;
  #generation = null;

  constructor(model, options = {}) {
    const reply = model instanceof Fork ? model.reply : create(model, options);
    this.#handle = new Handle("the stream", reply);
    this.#sizes = { vocabulary: model.vocabulary, width: model.width, inputDim: model.inputDim };
  }

  #call(name, ...rest) {
    const kind = this.#sizes.inputDim > 0 ? "frames" : "stream";
    return call(`${kind}_${name}`, this.#handle.address, ...rest);
  }

  #requireText() {
    if (this.#sizes.inputDim > 0) this.#call("require_text");
  }

  get position() {
    return asNumber(this.#call("position"));
  }

  get stateBytes() {
    return asNumber(this.#call("bytes"));
  }

  get ending() {
    if (this.#sizes.inputDim > 0) return null;
    return asText(this.#call("ending")) || null;
  }

  get messages() {
    if (this.#sizes.inputDim > 0) return [];
    const list = new Uint8Array(this.#call("messages"));
    const messages = [];
    let start = 0;
    const take = () => {
      const text = list.subarray(start, list.indexOf(TEXT_END, start));
      start += text.length + 1;
      return asText(text);
    };
    while (start < list.length) messages.push({ role: take(), content: take() });
    return messages;
  }

  #feed(kind, name, input, options) {
    const { every } = check.options("options", options, { every: false });
    if (input.length === 0 && this.position === 0) {
      throw new RetainError(`${name} is empty, and the stream is at its start`);
    }
    return new Float32Array(this.#call(kind, input, check.boolean("every", every)));
  }

  feed(tokens, options = {}) {
    this.#requireText();
    const ids =
      typeof tokens === "string"
        ? new Int32Array(this.#call("encode", check.text("tokens", tokens)))
        : check.tokensForText("tokens", tokens, this.#sizes.vocabulary);
    return this.#feed("feed", "tokens", ids, options);
  }

  feedVectors(vectors, options = {}) {
    this.#requireText();
    const { width } = this.#sizes;
    if (check.floats("vectors", vectors).length % width !== 0) {
      throw new RetainError(`vectors has ${vectors.length} values, but must be [count, ${width}]`);
    }
    return this.#feed("feed_vectors", "vectors", vectors, options);
  }

  predict(frames) {
    const { inputDim } = this.#sizes;
    if (inputDim === 0) this.#call("require_frames");
    if (check.floats("frames", frames).length % inputDim !== 0) {
      throw new RetainError(`frames has ${frames.length} values, but must be [count, ${inputDim}]`);
    }
    return new Float32Array(this.#call("predict", frames));
  }

  generate(prompt = "", given = {}) {
    this.#requireText();
    const options = check.options("options", given, { ...REPLY_OPTIONS, pause: false });
    if (typeof prompt === "string") {
      return this.#start("generate", check.text("prompt", prompt), options);
    }
    const ids = check.tokensForText("prompt", prompt, this.#sizes.vocabulary);
    return this.#start("generate_from_ids", ids, options);
  }

  reply(message, given = {}) {
    this.#requireText();
    const options = check.options("options", given, REPLY_OPTIONS);
    return this.#start("reply", check.text("message", message), options);
  }

  #start(kind, input, options) {
    const native = nativeOptions(options);
    try {
      this.#call(kind, input, native.address);
    } finally {
      native.dispose();
    }
    this.#generation = Symbol();
    return this.#write(this.#generation);
  }

  *#write(generation) {
    while (this.#generation === generation) {
      const piece = asText(this.#call("next"));
      if (piece === "") return;
      yield piece;
    }
    throw new RetainError("this iterator has been ended by a later generate, reply, load or reset");
  }

  undo(tokens) {
    this.#call("undo", check.integer("tokens", tokens));
  }

  reset() {
    this.#call("reset");
    this.#generation = null;
  }

  copy() {
    return new Stream(new Fork(this.#sizes, this.#call("copy")));
  }

  toBytes() {
    return new Uint8Array(this.#call("save"));
  }

  load(bytes) {
    this.#call("load", check.bytes("bytes", bytes));
    this.#generation = null;
  }

  dispose() {
    this.#handle.dispose();
  }
}
