// Models, with their tokenizers.
import * as check from "./arguments.js";
import { RetainError } from "./arguments.js";
import { Handle, asText, call, insideOf, withFiles } from "./bridge.js";
import { BUNDLED, FOLDER, gather } from "./files.js";

const handles = new WeakMap();
const MASKS = ["causal", "window", "blockwise"];

/** What is made from it keeps the weights alive, even once the Model has been disposed of. */
export function addressOf(model) {
  return insideOf("model", model, "Model", handles).address;
}

export class Model {
  static async load(source = BUNDLED, options = {}) {
    const { mask, block } = check.options("options", options, { mask: undefined, block: 0 });
    const masking = mask === undefined ? -1 : check.choice("mask", mask, MASKS);
    if (check.integer("block", block) > 0 && masking < 0) throw new RetainError("block needs a mask");
    const { path, files } = await gather(source);
    const load = () => call("model_load", check.text("source", path), masking, block);
    return new Model(new Handle("the model", withFiles(FOLDER, files, load)));
  }

  constructor(handle) {
    if (!(handle instanceof Handle)) throw new TypeError("a Model comes from Model.load()");
    handles.set(this, handle);
    const info = JSON.parse(asText(call("model_info", handle.address)));
    for (const [name, value] of Object.entries(info)) {
      Object.defineProperty(this, name, { value, enumerable: true });
    }
  }

  encode(text) {
    return new Int32Array(call("model_encode", addressOf(this), check.text("text", text)));
  }

  decode(tokens) {
    const ids = check.tokens("tokens", tokens, this.vocabulary);
    return asText(call("model_decode", addressOf(this), ids));
  }

  dispose() {
    handles.get(this).dispose();
  }
}
