/**
 * A runtime for retention: xPos attention without the softmax.
 *
 * Everything runs on the calling thread, and belongs to the page or worker that made it. Arrays
 * are copied in and out, so a result is the caller's to keep. An argument of the wrong type throws
 * TypeError, one of the wrong value RetainError, and either leaves the object as it was.
 *
 * `dispose` frees an object's memory at once. Otherwise that waits for the garbage collector.
 */

/** A bad argument or file. */
export class RetainError extends Error {}

/** The size of the module's memory, which holds every model and state, and never shrinks. */
export function memoryBytes(): number;

/** A file: its URL (in Node.js, its path too) or its contents. */
export type Source = string | URL | Blob | ArrayBuffer | Uint8Array;

/** An array or a typed array. */
export type Numbers = ArrayLike<number>;

export interface LoadOptions {
  /**
   * In place of that of each layer of softmax attention. "causal" lets all earlier keys through,
   * "window" the last `block`, and "blockwise" those of the query's block and of the one before.
   */
  mask?: "causal" | "window" | "blockwise";
  block?: number;
}

/** A language model with its tokenizer, or a model of frames. Any number of streams may share it. */
export class Model {
  private constructor();

  /**
   * From a file that `retain convert` wrote, or from a checkpoint's files by their names, as
   * `{"config.json": …, "model.safetensors": …, "tokenizer.json": …}`. By default it is the bundled
   * model, which writes in the manner of Jane Austen.
   */
  static load(source?: Source | Record<string, Source>, options?: LoadOptions): Promise<Model>;

  /** Whose conventions it follows, as "fla" or "torchscale". */
  readonly dialect: string;
  readonly vocabulary: number;
  /** The numbers in each frame that it takes, and in what it gives for one. 0 if it takes tokens. */
  readonly inputDim: number;
  readonly outputDim: number;
  readonly width: number;
  readonly layers: number;
  readonly parameters: number;
  readonly beginToken: number | null;
  /** The most tokens that its causal attention was trained to see, if the checkpoint says. */
  readonly trainedLength: number | null;

  /** The ids of a text, with no begin or end token. */
  encode(text: string): Int32Array;
  /** Leaves special tokens out. Bytes that make no character become U+FFFD. */
  decode(tokens: Numbers): string;

  /** Its streams go on, and its memory is freed with the last of them. */
  dispose(): void;
}

export interface MemoryOptions {
  /** The most tokens that a stream which grows will take. By default, as many as fill 512 MiB. */
  tokenLimit?: number;
  /**
   * How many of the first tokens stay in sight beside a window. By default 4, or the system prompt
   * of a conversation, unless the model was trained with that window.
   */
  keep?: number;
}

export interface StreamOptions extends MemoryOptions {
  /** The system prompt of a conversation. */
  system?: string;
  /** How many tokens of a text can be taken back. Default 0. */
  undo?: number;
  /** The most tokens to guess from earlier text, which changes only the speed. Default 8. */
  draft?: number;
}

export interface FeedOptions {
  /** A row after each input, and not only after the last. */
  every?: boolean;
}

/**
 * What is left out is as in the state that was loaded, if there was one; or else as the model's
 * generation_config.json has it; or else as given here.
 */
export interface ReplyOptions {
  /** Default 200, and 2048 for a reply. It may be Infinity. */
  maxTokens?: number;
  /** Default 0.8. 0 always takes the likeliest token. */
  temperature?: number;
  /** Keeps the k likeliest tokens. Default 0, which keeps all. */
  topK?: number;
  /** Keeps the fewest of the likeliest that make up this much. Default 1. */
  topP?: number;
  /** Keeps those that have at least this share of the highest probability. Default 0. */
  minP?: number;
  /** Makes recent tokens less likely. Default 1, which does nothing. */
  repetitionPenalty?: number;
  /** How many of the last tokens are recent. Default 64. */
  repetitionWindow?: number;
  /** Random by default. Two calls with one seed write what one call would. */
  seed?: number | bigint;
  /** The text ends at any of these, which is left out. */
  stop?: string | readonly string[];
}

export interface GenerateOptions extends ReplyOptions {
  /** What may be the start of a stop string stays held back, for a later call or a saved state. */
  pause?: boolean;
}

export interface Message {
  role: "system" | "user" | "assistant";
  content: string;
}

/**
 * One text, which `generate` continues, or one conversation, which `reply` continues. Its size is
 * fixed however long it gets, unless a layer has softmax attention with the causal mask. Then it
 * grows to the model's trained length, and goes on with kept tokens and a window.
 */
export class Stream {
  constructor(model: Model, options?: StreamOptions);

  /** How many tokens, vectors or frames it has taken. */
  readonly position: number;
  /** The memory that holds all it remembers. */
  readonly stateBytes: number;
  /** A conversation's system prompt and latest messages. Those out of sight are let go. */
  readonly messages: Message[];
  /** Why the last `generate` or `reply` ended. Null until it has. */
  readonly ending: "stop" | "length" | null;

  /**
   * Takes text or token ids, and returns the logits for the token that follows: [vocabulary], or
   * with `every` [tokens, vocabulary]. Text at the start of a stream gets the model's begin token.
   */
  feed(tokens: string | Numbers, options?: FeedOptions): Float32Array;
  /**
   * Takes [count, width] in place of the embeddings of tokens, and returns the hidden state after
   * the last: [width], or with `every` [count, width].
   */
  feedVectors(vectors: Float32Array, options?: FeedOptions): Float32Array;
  /**
   * For a model of frames: takes [count, inputDim], and returns [count, outputDim]. If a frame holds
   * NaN or infinity, none is taken.
   */
  predict(frames: Float32Array): Float32Array;
  /**
   * Takes `prompt` now, and returns an iterator over the text that the model writes after it. Each
   * piece is whole characters, and is computed only when it is asked for.
   */
  generate(prompt?: string | Numbers, options?: GenerateOptions): Generator<string, void, void>;
  /**
   * Adds a user's message to the conversation, and returns the answer in the same way. The message
   * stays text, whatever special tokens it spells.
   */
  reply(message: string, options?: ReplyOptions): Generator<string, void, void>;

  /** Takes back the last tokens, vectors or frames, to the bit. */
  undo(tokens: number): void;
  /** Goes back to how it was made. */
  reset(): void;
  /** An independent fork. */
  copy(): Stream;
  /** The bytes of its state file, which retain opens on any platform. */
  toBytes(): Uint8Array;
  /** Goes on from a state file of the same model. */
  load(bytes: Uint8Array | ArrayBuffer): void;
  dispose(): void;
}

export interface ScorerOptions extends MemoryOptions {
  /** Starts afresh after every so many tokens. */
  length?: number;
}

export interface Score {
  /** Without the begin token. */
  tokens: number;
  /** Without a begin token, nothing predicts the first. */
  scoredTokens: number;
  /** Of text, as UTF-8. */
  bytes: number;
  /** −Σ ln p(token | all before it) */
  nats: number;
  /** NaN if no token has been scored. */
  perplexity: number;
  /** NaN also if there was no text. */
  bitsPerByte: number;
}

/** Adds up how surprised a model is by text of any length. */
export class Scorer {
  constructor(model: Model, options?: ScorerOptions);

  readonly total: Score;

  /**
   * Takes text or token ids, and returns the total. The first text gets the model's begin token. A
   * text may come in parts, cut anywhere, with `last: false` for all but its last.
   */
  add(tokens: string | Numbers, options?: { last?: boolean }): Score;
  /** Counts from zero again. The text goes on. */
  clear(): void;
  dispose(): void;
}

/**
 * All that defines the score of query m against key n ≤ m in head h:
 *
 *     score(m, n) = scale · Σ_i λ[h,i]^(m−n) · ⟨ R(m·θ[h,i]) q_m⁽ⁱ⁾, R(n·θ[h,i]) k_n⁽ⁱ⁾ ⟩
 *
 * A table that is left out is that of xPos retention.
 */
export interface Spec {
  heads: number;
  keyDim: number;
  valueDim: number;
  /** Divides `heads`, which is the default. */
  kvHeads?: number;
  /** How many leading channels turn. All by default. */
  rotaryDim?: number;
  /** Pair i is channels (2i, 2i + 1) by default, and (i, i + rotaryDim / 2) with "half". */
  layout?: "interleaved" | "half";
  /** Default 1 / √keyDim. */
  scale?: number;
  /** xPos's, for the default `logDecay`. Default 512; Infinity gives plain RetNet. */
  scaleBase?: number;
  /** θ in radians per token: [heads, keyDim / 2]. */
  theta?: Numbers;
  /** ln λ, from 0 down to −Infinity: [heads, keyDim / 2]. */
  logDecay?: Numbers;
}

export interface RunOptions {
  /** Default "chunkwise". */
  form?: "chunkwise" | "parallel" | "recurrent";
}

/** The operator o_m = Σ_{n ≤ m} score(m, n) · v_n. */
export class Retention {
  constructor(spec: Spec);

  /**
   * Advances `state` by any number of tokens. q [heads, tokens, keyDim], k [kvHeads, tokens, keyDim]
   * and v [kvHeads, tokens, valueDim] come unrotated and unscaled. The result is
   * [heads, tokens, valueDim].
   */
  run(
    state: State,
    q: Float32Array,
    k: Float32Array,
    v: Float32Array,
    options?: RunOptions,
  ): Float32Array;
  dispose(): void;
}

/** All that retention remembers of one stream, in a fixed size. */
export class State {
  constructor(op: Retention);

  /** The position of the next token. */
  readonly position: number;

  /** S after the last token, without the scale: [heads, keyDim, valueDim]. */
  matrix(): Float32Array;
  /** Forgets everything. */
  reset(): void;
  /** The bytes of its state file. */
  toBytes(): Uint8Array;
  /** Goes on from a state file of the same operator. */
  load(bytes: Uint8Array | ArrayBuffer): void;
  dispose(): void;
}
