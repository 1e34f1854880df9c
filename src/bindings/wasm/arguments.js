// Checks on arguments. Each names the argument: TypeError for its type, RetainError for its value.

export class RetainError extends Error {
  name = "RetainError";
}

export function wrongType(name, wanted, value) {
  const found = value == null ? String(value) : value.constructor?.name ?? "Object";
  return new TypeError(`${name} must be ${wanted}, not ${found}`);
}

export function number(name, value) {
  if (typeof value !== "number") throw wrongType(name, "a number", value);
  if (Number.isNaN(value)) throw new RetainError(`${name} is NaN`);
  return value;
}

export function integer(name, value, most = 2 ** 31 - 1) {
  if (!Number.isInteger(number(name, value)) || value < 0 || value > most) {
    throw new RetainError(`${name} must be an integer from 0 to ${most}, not ${value}`);
  }
  return value;
}

export function boolean(name, value) {
  if (typeof value !== "boolean") throw wrongType(name, "a boolean", value);
  return value;
}

export function string(name, value) {
  if (typeof value !== "string") throw wrongType(name, "a string", value);
  return value;
}

/** As UTF-8. */
export function text(name, value) {
  const surrogate = string(name, value).search(/\p{Surrogate}/u);
  if (surrogate >= 0) throw new RetainError(`${name} has a lone surrogate at index ${surrogate}`);
  return new TextEncoder().encode(value);
}

/** Its index among `choices`. */
export function choice(name, value, choices) {
  if (choices.includes(string(name, value))) return choices.indexOf(value);
  throw new RetainError(`${name} must be one of ${choices.join(", ")}, not "${value}"`);
}

/** Unlike instanceof, this knows the arrays of other frames too. */
export function isA(kind, value) {
  return Object.prototype.toString.call(value) === `[object ${kind}]`;
}

export function floats(name, value) {
  if (!isA("Float32Array", value)) throw wrongType(name, "a Float32Array", value);
  return value;
}

export function bytes(name, value, wanted = "a Uint8Array or an ArrayBuffer") {
  if (isA("ArrayBuffer", value)) return new Uint8Array(value);
  if (!isA("Uint8Array", value)) throw wrongType(name, wanted, value);
  return value;
}

export function list(name, value, wanted) {
  if (Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value)) return value;
  throw wrongType(name, wanted, value);
}

export function tokens(name, value, vocabulary) {
  return Int32Array.from(list(name, value, "an array of token ids"), (token, i) =>
    integer(`${name}[${i}]`, token, vocabulary - 1),
  );
}

/** The same, where a string would have done too. */
export function tokensForText(name, value, vocabulary) {
  return tokens(name, list(name, value, "a string or an array of token ids"), vocabulary);
}

/** A number that passes `check`, or NaN for one that is left out. */
export function optional(name, value, check) {
  return value === undefined ? NaN : check(name, value);
}

/** `defaults`, with what is `given` in their place. A misspelt option is an error. */
export function options(name, given, defaults) {
  if (!isA("Object", given)) throw wrongType(name, "an object", given);
  const chosen = { ...defaults };
  for (const [key, value] of Object.entries(given)) {
    if (!Object.hasOwn(defaults, key)) {
      throw new TypeError(`${name} has "${key}", but may have ${Object.keys(defaults).join(", ")}`);
    }
    if (value !== undefined) chosen[key] = value;
  }
  return chosen;
}
