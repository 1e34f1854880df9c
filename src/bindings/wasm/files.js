// Gets a model's files, from wherever they are.
import * as check from "./arguments.js";
import { RetainError } from "./arguments.js";

export const FOLDER = "model";

export const BUNDLED = Object.fromEntries(
  ["config.json", "model.safetensors", "tokenizer.json"].map((name) => [
    name,
    new URL(`models/austen/${name}`, import.meta.url),
  ]),
);

async function download(address) {
  if (globalThis.process?.versions?.node && !/^(https?|blob|data):/i.test(address)) {
    const { readFile } = await import("node:fs/promises");
    return readFile(/^file:/i.test(address) ? new URL(address) : address);
  }
  const response = await fetch(address);
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

async function read(name, source) {
  if (source instanceof Blob) return new Uint8Array(await source.arrayBuffer());
  if (typeof source !== "string" && !(source instanceof URL)) {
    return check.bytes(name, source, "a URL, a Blob or bytes");
  }
  try {
    return await download(String(source));
  } catch (cause) {
    throw new RetainError(`cannot read ${name} from ${source}: ${cause.message}`, { cause });
  }
}

/** The path to load, and a map from the paths in FOLDER to their bytes. */
export async function gather(source) {
  if (!check.isA("Object", source)) {
    const path = `${FOLDER}/source`;
    return { path, files: new Map([[path, await read("source", source)]]) };
  }
  const files = Object.entries(source).map(async ([name, file]) => {
    if (/^\.{0,2}$|[/\0]/.test(name)) {
      throw new RetainError(`source has "${name}", which is not the name of a file`);
    }
    return [`${FOLDER}/${name}`, await read(`source["${name}"]`, file)];
  });
  return { path: FOLDER, files: new Map(await Promise.all(files)) };
}
