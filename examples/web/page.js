// Lets the bundled model write, a little in each frame. ?seed=N makes it repeatable.
import { Model, Stream, memoryBytes } from "./retain/retain.js";
import { Instruments } from "./instruments.js";
import { Manuscript } from "./manuscript.js";

const READING_PACE = 20; // Tokens a second.
const FRAME_BUDGET_MS = 12; // So that the page stays responsive when it is flat out.
const LONGEST_FRAME_MS = 100; // A hidden tab gets no frames, and should not catch up afterwards.

const prompt = /** @type {HTMLInputElement} */ (document.getElementById("prompt"));
const flatOut = /** @type {HTMLInputElement} */ (document.getElementById("flat-out"));
const pause = document.getElementById("pause");
const seed = /[?&]seed=(\d{1,15})(&|$)/.exec(location.search)?.[1];

const model = await Model.load();
const stream = new Stream(model);
const manuscript = new Manuscript(document.getElementById("text"));
const instruments = new Instruments();
Object.assign(globalThis, { model, stream }); // To try in the console.

/** @type {ReturnType<Stream["generate"]>} */
let pieces;
let isPaused = false;
let owed = 0; // Tokens, at reading pace.
let lastFrame = 0;

function startAgain() {
  const opening = prompt.value.replace(/\p{Surrogate}/gu, "\uFFFD").trimEnd();
  stream.reset();
  pieces = stream.generate(opening, {
    maxTokens: Infinity,
    temperature: 0.8,
    topP: 0.95,
    seed: seed === undefined ? undefined : Number(seed),
  });
  manuscript.start(opening);
  setPaused(false);
}

/** @param {boolean} paused */
function setPaused(paused) {
  isPaused = paused;
  pause.textContent = paused ? "Go on" : "Pause";
  document.body.classList.toggle("writing", !paused);
  instruments.show(stream, memoryBytes(), { atOnce: true });
}

/** @param {number} most */
function write(most) {
  const [start, first] = [performance.now(), stream.position];
  let text = "";
  for (let count = 0; count < most && performance.now() - start < FRAME_BUDGET_MS; ++count) {
    const { value, done } = pieces.next();
    if (done) break;
    text += value;
  }
  instruments.count(stream.position - first, performance.now() - start);
  manuscript.append(text);
  instruments.show(stream, memoryBytes());
}

/** @param {number} now */
function frame(now) {
  requestAnimationFrame(frame);
  owed += (READING_PACE * Math.min(now - lastFrame, LONGEST_FRAME_MS)) / 1000;
  lastFrame = now;
  const due = Math.floor(owed);
  owed -= due;
  if (!isPaused && (flatOut.checked || due > 0)) write(flatOut.checked ? Infinity : due);
}

document.getElementById("opening").addEventListener("submit", (event) => {
  event.preventDefault();
  startAgain();
});
pause.addEventListener("click", () => setPaused(!isPaused));
for (const control of document.querySelectorAll("[disabled]")) control.removeAttribute("disabled");
startAgain();
requestAnimationFrame(frame);
