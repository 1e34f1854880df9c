// The figures, the chart and the picture of the state.

const REFRESH_MS = 120;
const SPEED_HALF_LIFE_MS = 1000;
const POSITIVE = [222, 104, 52];
const NEGATIVE = [62, 132, 190];

/** @typedef {{heads: number, rows: number, columns: number, values: Float32Array}} Layer */

/**
 * A state file is a safetensors file: the length of a JSON header, the header, and the data.
 * @param {Uint8Array} file
 * @returns {Layer[]}
 */
function layersOf(file) {
  const start = 8 + new DataView(file.buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(file.subarray(8, start)));
  const layers = [];
  for (let layer = 0; `layers.${layer}.retention.matrix` in header; ++layer) {
    const entry = header[`layers.${layer}.retention.matrix`];
    const [[heads, rows, columns], [begin, end]] = [entry.shape, entry.data_offsets];
    const values = new Float32Array(file.buffer.slice(start + begin, start + end));
    layers.push({ heads, rows, columns, values });
  }
  return layers;
}

/** @param {number} bytes */
function formatBytes(bytes) {
  if (bytes < 2 ** 20) return `${Math.floor(bytes / 2 ** 10)} KiB`;
  if (bytes < 2 ** 30) return `${(bytes / 2 ** 20).toFixed(1)} MiB`;
  return `${(bytes / 2 ** 30).toFixed(2)} GiB`;
}

/**
 * @param {string} id
 * @param {string} text
 */
function put(id, text) {
  document.getElementById(id).textContent = text;
}

/**
 * @param {number} state
 * @param {number} cache
 */
function drawChart(state, cache) {
  const top = Math.max(cache, 12 * state);
  const [right, level, end] = [(400 * cache) / top, 100 - (98 * state) / top, (98 * cache) / top];
  const rise = `M0 100L${right} ${100 - end}`;
  document.getElementById("cache-line").setAttribute("d", rise);
  document.getElementById("cache-area").setAttribute("d", `${rise}V100Z`);
  document.getElementById("state-line").setAttribute("d", `M0 ${level}H${right}`);
}

/**
 * The colour is the sign, and the strength is the size, against the others of that head.
 * @param {HTMLCanvasElement} canvas
 * @param {Float32Array} matrix
 */
function drawMatrix(canvas, matrix) {
  const image = new ImageData(canvas.width, canvas.height);
  const typical = Math.sqrt(matrix.reduce((sum, x) => sum + x * x, 0) / matrix.length) || 1;
  for (let i = 0; i < matrix.length; ++i) {
    const colour = matrix[i] > 0 ? POSITIVE : NEGATIVE;
    for (let c = 0; c < 3; ++c) image.data[4 * i + c] = colour[c];
    image.data[4 * i + 3] = (140 * Math.abs(matrix[i])) / typical;
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

export class Instruments {
  #tokens = 0;
  #computingMs = 0;
  #countedAt = 0;
  #shownAt = 0;
  /** @type {HTMLCanvasElement[]} */
  #canvases = [];

  /**
   * The clock is too coarse for one token, so the speed is a fading average.
   * @param {number} tokens
   * @param {number} milliseconds
   */
  count(tokens, milliseconds) {
    const now = performance.now();
    const kept = 0.5 ** ((now - this.#countedAt) / SPEED_HALF_LIFE_MS);
    this.#countedAt = now;
    this.#tokens = kept * this.#tokens + tokens;
    this.#computingMs = kept * this.#computingMs + milliseconds;
  }

  /**
   * @param {import("./retain/retain.js").Stream} stream
   * @param {number} moduleBytes
   */
  show(stream, moduleBytes, { atOnce = false } = {}) {
    if (!atOnce && performance.now() - this.#shownAt < REFRESH_MS) return;
    this.#shownAt = performance.now();
    const layers = layersOf(stream.toBytes());
    // A key and a value in float32, for each head of each layer.
    const perToken = layers.reduce((sum, l) => sum + 4 * l.heads * (l.rows + l.columns), 0);
    if (this.#computingMs > 1) {
      const speed = (1000 * this.#tokens) / this.#computingMs;
      put("speed", Number(speed.toPrecision(2)).toLocaleString("en"));
    }
    put("tokens", stream.position.toLocaleString("en"));
    put("state", formatBytes(stream.stateBytes));
    put("state-again", formatBytes(stream.stateBytes));
    put("cache", formatBytes(perToken * stream.position));
    put("module", formatBytes(moduleBytes));
    drawChart(stream.stateBytes, perToken * stream.position);
    this.#drawHeads(layers);
  }

  /** @param {Layer[]} layers */
  #drawHeads(layers) {
    let index = 0;
    for (const { heads, rows, columns, values } of layers) {
      for (let head = 0; head < heads; ++head, ++index) {
        this.#canvases[index] ??= document.getElementById("heads").appendChild(
          Object.assign(document.createElement("canvas"), { width: columns, height: rows }),
        );
        const size = rows * columns;
        drawMatrix(this.#canvases[index], values.subarray(head * size, (head + 1) * size));
      }
    }
  }
}
