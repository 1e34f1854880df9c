// Calls into the compiled module, as exports.hpp describes them, and owns what they make.
import { RetainError, wrongType } from "./arguments.js";
import instantiate from "./native.js";

const native = await instantiate();

export const memoryBytes = () => native.HEAPU8.length;
export const asText = (reply) => new TextDecoder("utf-8", { ignoreBOM: true }).decode(reply);
export const asNumber = (reply) => new Float64Array(reply)[0];

/** The C++ library says "top_p" and "the buffer", where the arguments are topP and bytes. */
function respell(message) {
  const option = /\b(top|min|max|repetition|key|value|kv|rotary|scale|log|token)_([a-z])(?=[a-z]*\b)/g;
  // What a file says is quoted as it is.
  if (message.includes("model/")) return message;
  return message
    .replace(option, (_, first, initial) => first + initial.toUpperCase())
    .replace("the buffer", "bytes");
}

/** Returns a copy of the reply. A typed array is passed as a copy's address and its length. */
export function call(name, ...given) {
  const copies = [];
  const pass = (array) => {
    const address = array.byteLength < 2 ** 31 ? native._malloc(array.byteLength + 1) : 0;
    if (address === 0) throw new RetainError("there is not enough memory");
    copies.push(address);
    native.HEAPU8.set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength), address);
    return [address, array.length];
  };
  try {
    const flat = given.flatMap((value) => (ArrayBuffer.isView(value) ? pass(value) : value));
    const succeeded = native[`_${name}`](...flat);
    const start = native._reply_data();
    const reply = native.HEAPU8.buffer.slice(start, start + native._reply_size());
    if (!succeeded) throw new RetainError(respell(asText(reply)));
    return reply;
  } finally {
    for (const address of copies) native._free(address);
  }
}

/** Calls `read` while the module sees `files`, a map from paths to bytes, in `folder`. */
export function withFiles(folder, files, read) {
  const { FS } = native;
  FS.mkdir(folder);
  try {
    for (const [path, bytes] of files) FS.writeFile(path, bytes, { canOwn: true });
    return read();
  } finally {
    for (const path of files.keys()) if (FS.analyzePath(path).exists) FS.unlink(path);
    FS.rmdir(folder);
  }
}

const forgotten = new FinalizationRegistry(native._destroy);

/** Something that the module has made. It is freed by `dispose`, or else when it is collected. */
export class Handle {
  #name;
  #address;

  constructor(name, reply) {
    this.#name = name;
    this.#address = asNumber(reply);
    forgotten.register(this, this.#address, this);
  }

  get address() {
    if (this.#address === 0) throw new RetainError(`${this.#name} has been disposed of`);
    return this.#address;
  }

  dispose() {
    forgotten.unregister(this);
    native._destroy(this.#address);
    this.#address = 0;
  }
}

/** What an object of `kind` keeps in `insides`, out of its user's reach. */
export function insideOf(name, value, kind, insides) {
  if (!insides.has(value)) throw wrongType(name, `a ${kind}`, value);
  return insides.get(value);
}
