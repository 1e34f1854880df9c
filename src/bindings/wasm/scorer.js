// How surprised a model is by a text.
import * as check from "./arguments.js";
import { Handle, call } from "./bridge.js";
import { addressOf } from "./model.js";

export class Scorer {
  #vocabulary;
  #handle;

  constructor(model, options = {}) {
    const defaults = { length: undefined, tokenLimit: 0, keep: undefined };
    const { length, tokenLimit, keep } = check.options("options", options, defaults);
    const reply = call(
      "scorer_create",
      addressOf(model),
      check.optional("length", length, check.integer),
      check.integer("tokenLimit", tokenLimit),
      check.optional("keep", keep, check.integer),
    );
    this.#handle = new Handle("the scorer", reply);
    this.#vocabulary = model.vocabulary;
  }

  get total() {
    const numbers = new Float64Array(call("scorer_total", this.#handle.address));
    const [tokens, scoredTokens, bytes, nats, perplexity, bitsPerByte] = numbers;
    return { tokens, scoredTokens, bytes, nats, perplexity, bitsPerByte };
  }

  add(tokens, options = {}) {
    const last = check.boolean("last", check.options("options", options, { last: true }).last);
    const { address } = this.#handle;
    if (typeof tokens === "string") {
      call("scorer_add_text", address, check.text("tokens", tokens), last);
    } else {
      call("scorer_add_ids", address, check.tokensForText("tokens", tokens, this.#vocabulary));
    }
    return this.total;
  }

  clear() {
    call("scorer_clear", this.#handle.address);
  }

  dispose() {
    this.#handle.dispose();
  }
}
