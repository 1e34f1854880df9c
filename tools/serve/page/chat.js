// Text reaches the document only as text nodes, and the page's policy refuses any other way.
const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const TOKENS_OF_PLAIN_TEXT = 200;

let key = "";
let model = null;
let messages = [];
let writing = null; // The AbortController of the reply in progress.

function size(bytes) {
  return bytes < 2 ** 20 ? `${count(bytes / 2 ** 10)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

function showForm(id) {
  for (const form of document.forms) form.hidden = form.id !== id;
  byId(id).elements[0].focus();
}

async function call(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { headers, ...options });
  if (response.ok) return response;
  if (response.status === 401) {
    showForm("unlock");
    throw new Error(key ? "The server does not know that key." : "");
  }
  const body = await response.json().catch(() => null);
  throw new Error(`The server refused: ${body?.error?.message ?? response.status}`);
}

const explain = (error) => (error instanceof TypeError ? "The server cannot be reached." : error.message);

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const events = (rest + part.value).split("\n\n");
    rest = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(`The reply broke off: ${chunk.error.message}`);
      yield chunk;
    }
  }
  throw new Error("The reply broke off.");
}

/** Makes a change, and follows it down unless the reader has scrolled back. */
function keepingUp(change) {
  const main = document.querySelector("main");
  const isAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 48;
  change();
  if (isAtEnd) main.scrollTop = main.scrollHeight;
}

function addTurn(role, content) {
  const message = { role, content };
  const article = document.createElement("article");
  const text = article.appendChild(document.createElement("p")).appendChild(new Text(content));
  article.className = role;
  article.firstChild.dir = "auto";
  messages.push(message);
  byId("turns").append(article);
  article.scrollIntoView();
  // Once a frame, since a small model writes faster than a page can be laid out.
  let frame = 0;
  function show() {
    frame = 0;
    keepingUp(() => text.appendData(message.content.slice(text.length)));
  }
  return {
    article,
    message,
    append(piece) {
      message.content += piece;
      frame ||= requestAnimationFrame(show);
    },
    note(words) {
      show();
      keepingUp(() => (article.appendChild(document.createElement("small")).textContent = words));
    },
  };
}

function dropTurnsFrom(index) {
  messages = messages.slice(0, index);
  for (const article of [...byId("turns").children].slice(index)) article.remove();
}

/** A model without a chat template goes on with all the text so far. */
function requestFor(earlier) {
  const common = { model: model.id, stream: true, stream_options: { include_usage: true } };
  if (model.has_chat_template) return ["v1/chat/completions", { ...common, messages: earlier }];
  const prompt = earlier.map((message) => message.content).join("");
  return ["v1/completions", { ...common, prompt, max_tokens: TOKENS_OF_PLAIN_TEXT }];
}

function describe(usage, ending) {
  const cached = usage.prompt_tokens_details.cached_tokens;
  const facts = [`${count(usage.completion_tokens)} tokens written`];
  if (ending === "length") facts[0] += ", which is the limit";
  facts.push(`${count(usage.prompt_tokens - cached)} read`, `${count(cached)} from the cache`);
  if (usage.tokens_out_of_sight) facts.push(`${count(usage.tokens_out_of_sight)} out of sight`);
  return facts.join(" · ");
}

async function writeReply(reply, signal) {
  const [path, body] = requestFor(messages.slice(0, -1));
  const response = await call(path, { method: "POST", body: JSON.stringify(body), signal });
  let first, ending;
  let pieces = 0;
  for await (const { choices: [choice], usage } of chunksOf(response)) {
    const piece = choice?.delta?.content ?? choice?.text;
    ending = choice?.finish_reason ?? ending;
    if (piece) {
      first ??= performance.now();
      pieces += 1;
      reply.append(piece);
    }
    // A piece is nearly always a token, and the last chunk has the true count.
    const tokens = usage?.completion_tokens ?? pieces;
    const seconds = (performance.now() - first) / 1000;
    if (tokens > 1 && seconds > (usage ? 0 : 0.2)) byId("speed").textContent = count((tokens - 1) / seconds);
    if (usage) {
      byId("length").textContent = count(usage.total_tokens);
      byId("state").textContent = size(usage.state_bytes);
      reply.note(describe(usage, ending));
    }
  }
}

function setWriting(controller) {
  writing = controller;
  byId("send").hidden = Boolean(writing);
  byId("stop").hidden = !writing;
  byId("restart").hidden = Boolean(writing) || messages.length === 0;
}

async function send(text) {
  const before = messages.length;
  const system = byId("system").value.trim();
  if (before === 0 && system && model.has_chat_template) addTurn("system", system);
  const runsIntoWord = !model.has_chat_template && /\S$/.test(messages.at(-1)?.content ?? "");
  addTurn("user", text).message.content = runsIntoWord ? ` ${text}` : text;
  const reply = addTurn("assistant", "");
  reply.article.ariaBusy = "true";
  showProblem("");
  setWriting(new AbortController());
  try {
    await writeReply(reply, writing.signal);
  } catch (error) {
    if (!writing.signal.aborted) showProblem(explain(error));
    if (reply.message.content) {
      reply.note(writing.signal.aborted ? "Stopped" : "Unfinished");
    } else {
      dropTurnsFrom(before);
      byId("message").value = [text, byId("message").value].filter(Boolean).join("\n");
    }
  }
  reply.article.ariaBusy = "false";
  setWriting(null);
}

async function connect() {
  try {
    [model] = (await (await call("v1/models")).json()).data;
  } catch (error) {
    showProblem(explain(error));
    return;
  }
  byId("model").textContent = model.id;
  byId("system-field").hidden = !model.has_chat_template;
  if (!model.has_chat_template) {
    byId("about").textContent = "This model has no chat template. Start a text, and it will go on with it.";
    byId("message").placeholder = "Write some words for it to go on from";
  }
  showProblem("");
  showForm("compose");
}

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  connect();
};
byId("compose").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("message").value.trim();
  if (writing || !text) return;
  byId("message").value = "";
  byId("message").focus();
  send(text);
};
byId("message").onkeydown = (event) => {
  if (event.key === "Escape") writing?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("compose").requestSubmit();
};
byId("stop").onclick = () => {
  writing?.abort();
  byId("message").focus();
};
byId("restart").onclick = () => {
  dropTurnsFrom(0);
  for (const id of ["speed", "length", "state"]) byId(id).textContent = "–";
  showProblem("");
  setWriting(null);
  byId("message").focus();
};
connect();
