// Models, and the streams that go through them.
import * as check from "./arguments.js";
import { RetainError } from "./arguments.js";
import { Handle, asNumber, asText, call, insideOf, withFiles } from "./bridge.js";
import { BUNDLED, FOLDER, gather } from "./files.js";

const models = new WeakMap();
const MASKS = ["causal", "window", "blockwise"];
const NO_TOKENS = new Int32Array();

/** A model and its tokenizer, which last as long as the Model or any of its streams. */
class Loaded {
  #tokenizer;
  #users = 0;

  constructor(path, mask, block) {
    this.model = new Handle("the model", call("model_load", path, mask, block));
    this.info = JSON.parse(asText(call("model_info", this.model.address)));
    try {
      this.#tokenizer = new Handle("the model", call("tokenizer_load", path));
    } catch (error) {
      this.#tokenizer = error; // A model that is given only ids needs none.
    }
  }

  get tokenizer() {
    if (this.#tokenizer instanceof Error) throw this.#tokenizer;
    return this.#tokenizer.address;
  }

  /** Returns the function that lets go again. */
  hold() {
    let isHeld = true;
    this.#users += 1;
    return () => {
      this.#users -= isHeld ? 1 : 0;
      isHeld = false;
      if (this.#users > 0) return;
      this.model.dispose();
      this.#tokenizer.dispose?.();
    };
  }

  encode(name, text, continues) {
    const bytes = check.text(name, text);
    return new Int32Array(call("tokenizer_encode", this.tokenizer, bytes, continues));
  }
}

function loadedOf(model) {
  const loaded = insideOf("model", model, "Model", models);
  if (loaded === null) throw new RetainError("the model has been disposed of");
  return loaded;
}

export class Model {
  #letGo;

  static async load(source = BUNDLED, options = {}) {
    const { mask, block } = check.options("options", options, { mask: undefined, block: 0 });
    const masking = mask === undefined ? -1 : check.choice("mask", mask, MASKS);
    if (check.integer("block", block) > 0 && masking < 0) throw new RetainError("block needs a mask");
    const { path, files } = await gather(source);
    const load = () => new Loaded(check.text("source", path), masking, block);
    return new Model(withFiles(FOLDER, files, load));
  }

  constructor(loaded) {
    if (!(loaded instanceof Loaded)) throw new TypeError("a Model comes from Model.load()");
    models.set(this, loaded);
    this.#letGo = loaded.hold();
    for (const [name, value] of Object.entries(loaded.info)) {
      Object.defineProperty(this, name, { value, enumerable: true });
    }
  }

  encode(text) {
    return loadedOf(this).encode("text", text, false);
  }

  decode(tokens) {
    const ids = check.tokens("tokens", tokens, this.vocabulary);
    return asText(call("tokenizer_decode", loadedOf(this).tokenizer, ids));
  }

  dispose() {
    models.set(this, null);
    this.#letGo();
  }
}

function seedOf(seed) {
  if (seed === undefined) return BigInt(Math.floor(Math.random() * 2 ** 53));
  if (typeof seed !== "bigint") return BigInt(check.integer("seed", seed, Number.MAX_SAFE_INTEGER));
  if (BigInt.asUintN(64, seed) === seed) return seed;
  throw new RetainError(`seed must be from 0 to 2n ** 64n - 1n, not ${seed}`);
}

function stopsOf(stop) {
  const stops = typeof stop === "string" ? [stop] : check.list("stop", stop, "a string or a list");
  return Uint8Array.from(Array.from(stops).flatMap((one) => [...check.text("stop", one), 0xff]));
}

/** In place of a model, it makes a Stream from what another has. */
class Fork {
  constructor(loaded, reply) {
    Object.assign(this, { loaded, reply });
  }
}

export class Stream {
  #loaded;
  #letGo;
  #handle;
  #generation = null;

  constructor(model, options = {}) {
    const { undo, tokenLimit } = check.options("options", options, { undo: 0, tokenLimit: 0 });
    const bounds = [check.integer("undo", undo), check.integer("tokenLimit", tokenLimit)];
    const isFork = model instanceof Fork;
    this.#loaded = isFork ? model.loaded : loadedOf(model);
    const reply = isFork ? model.reply : call("stream_create", this.#loaded.model.address, ...bounds);
    this.#handle = new Handle("the stream", reply);
    this.#letGo = this.#loaded.hold();
  }

  #call(name, ...rest) {
    return call(`stream_${name}`, this.#handle.address, ...rest);
  }

  get position() {
    return asNumber(this.#call("position"));
  }

  get stateBytes() {
    return asNumber(this.#call("bytes"));
  }

  /** The tokens that come before any text, if `given` is text, and its own. */
  #encode(name, given) {
    const [loaded, position] = [this.#loaded, this.position];
    if (typeof given !== "string") {
      check.list(name, given, "a string or an array of token ids");
      return [NO_TOKENS, check.tokens(name, given, loaded.info.vocabulary)];
    }
    const reply = call("tokenizer_before_text", loaded.tokenizer, loaded.model.address);
    const before = new Int32Array(reply);
    return [before, loaded.encode(name, given, position > before.length)];
  }

  #feed(kind, name, input, options) {
    const { every } = check.options("options", options, { every: false });
    if (input.length === 0 && this.position === 0) {
      throw new RetainError(`${name} is empty, and the stream is at its start`);
    }
    return new Float32Array(this.#call(kind, input, check.boolean("every", every)));
  }

  feed(tokens, options = {}) {
    const [before, own] = this.#encode("tokens", tokens);
    const ids = this.position === 0 ? Int32Array.from([...before, ...own]) : own;
    return this.#feed("feed", "tokens", ids, options);
  }

  feedVectors(vectors, options = {}) {
    const { width } = this.#loaded.info;
    if (check.floats("vectors", vectors).length % width !== 0) {
      throw new RetainError(`vectors has ${vectors.length} values, but must be [count, ${width}]`);
    }
    return this.#feed("feed_vectors", "vectors", vectors, options);
  }

  generate(prompt = "", given = {}) {
    const options = check.options("options", given, {
      maxTokens: 200,
      temperature: 0.8,
      topK: 0,
      topP: 1,
      minP: 0,
      repetitionPenalty: 1,
      repetitionWindow: 64,
      seed: undefined,
      stop: [],
    });
    const { maxTokens } = options;
    if (maxTokens !== Infinity) check.integer("maxTokens", maxTokens, Number.MAX_SAFE_INTEGER);
    const tokens = this.#encode("prompt", prompt);
    this.#call(
      "start",
      this.#loaded.tokenizer,
      check.number("repetitionPenalty", options.repetitionPenalty),
      check.integer("repetitionWindow", options.repetitionWindow),
      check.number("temperature", options.temperature),
      check.integer("topK", options.topK),
      check.number("topP", options.topP),
      check.number("minP", options.minP),
      seedOf(options.seed),
      stopsOf(options.stop),
      ...tokens,
    );
    this.#generation = Symbol();
    return this.#write(maxTokens, this.#generation);
  }

  *#write(maxTokens, generation) {
    const step = (name) => {
      if (this.#generation === generation) return this.#call(name, this.#loaded.tokenizer);
      throw new RetainError("this iterator has been ended by a later generate, load or reset");
    };
    for (let count = 0; count < maxTokens; ++count) {
      const reply = new Uint8Array(step("next"));
      if (reply.length > 1) yield asText(reply.subarray(1));
      if (reply[0] === 1) return;
    }
    const held = asText(step("release"));
    if (held) yield held;
  }

  undo(tokens) {
    this.#call("undo", check.integer("tokens", tokens));
  }

  reset() {
    this.#call("reset");
    this.#generation = null;
  }

  copy() {
    return new Stream(new Fork(this.#loaded, this.#call("copy")));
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
    this.#letGo();
  }
}
