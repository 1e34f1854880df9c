// The retention operator, and its states.
import * as check from "./arguments.js";
import { RetainError } from "./arguments.js";
import { Handle, asNumber, call, insideOf } from "./bridge.js";

const operators = new WeakMap();
const states = new WeakMap();

/** Empty if it is not given. */
function table(name, value, { heads, keyDim }) {
  if (value === undefined) return new Float64Array();
  const entries = check.list(name, value, "an array of numbers");
  if (entries.length !== (heads * keyDim) / 2) {
    throw new RetainError(
      `${name} has ${entries.length} entries, but must be [${heads}, ${keyDim / 2}]`,
    );
  }
  return Float64Array.from(entries, (entry, i) => check.number(`${name}[${i}]`, entry));
}

export class Retention {
  #spec;

  constructor(given) {
    const spec = check.options("spec", given, {
      heads: undefined,
      keyDim: undefined,
      valueDim: undefined,
      kvHeads: given?.heads,
      rotaryDim: given?.keyDim,
      layout: "interleaved",
      scale: undefined,
      scaleBase: 512,
      theta: undefined,
      logDecay: undefined,
    });
    const sizes = ["heads", "keyDim", "valueDim", "kvHeads", "rotaryDim"];
    const reply = call(
      "retention_create",
      ...sizes.map((name) => check.integer(name, spec[name])),
      check.choice("layout", spec.layout, ["interleaved", "half"]),
      spec.scale === undefined ? NaN : check.number("scale", spec.scale),
      check.number("scaleBase", spec.scaleBase),
      table("theta", spec.theta, spec),
      table("logDecay", spec.logDecay, spec),
    );
    this.#spec = spec;
    operators.set(this, new Handle("the operator", reply));
  }

  run(state, q, k, v, options = {}) {
    const { form } = check.options("options", options, { form: "chunkwise" });
    const { heads, kvHeads, keyDim, valueDim } = this.#spec;
    const tokens = check.floats("q", q).length / (heads * keyDim);
    const requireShape = (name, array, shape) => {
      if (check.floats(name, array).length === shape[0] * shape[1] * shape[2]) return;
      throw new RetainError(`${name} has ${array.length} values, but must be [${shape.join(", ")}]`);
    };
    requireShape("q", q, [heads, Number.isInteger(tokens) ? tokens : "tokens", keyDim]);
    requireShape("k", k, [kvHeads, tokens, keyDim]);
    requireShape("v", v, [kvHeads, tokens, valueDim]);
    const reply = call(
      "retention_run",
      operators.get(this).address,
      insideOf("state", state, "State", states).address,
      check.choice("form", form, ["chunkwise", "parallel", "recurrent"]),
      ...[tokens, q, k, v],
    );
    return new Float32Array(reply);
  }

  dispose() {
    operators.get(this).dispose();
  }
}

export class State {
  constructor(op) {
    const reply = call("state_create", insideOf("op", op, "Retention", operators).address);
    states.set(this, new Handle("the state", reply));
  }

  #call(name, ...rest) {
    return call(`state_${name}`, states.get(this).address, ...rest);
  }

  get position() {
    return asNumber(this.#call("position"));
  }

  matrix() {
    return new Float32Array(this.#call("matrix"));
  }

  reset() {
    this.#call("reset");
  }

  toBytes() {
    return new Uint8Array(this.#call("save"));
  }

  load(bytes) {
    this.#call("load", check.bytes("bytes", bytes));
  }

  dispose() {
    states.get(this).dispose();
  }
}
