// Prints what OpenAI's JavaScript client gets from the server whose URL is the argument.
const { OpenAI, BadRequestError } = require("openai");

async function main() {
  const client = new OpenAI({ baseURL: `${process.argv[2]}/v1`, apiKey: "none", maxRetries: 0 });
  const [{ id: model }] = (await client.models.list()).data;
  const request = { model, messages: [{ role: "user", content: "It is a truth" }], seed: 5, max_tokens: 24 };
  const whole = await client.chat.completions.create(request);
  const streamed = await client.chat.completions.stream(request).finalChatCompletion();
  let text = "";
  const plain = { model, prompt: "It is", seed: 5, stream: true };
  for await (const chunk of await client.completions.create(plain)) text += chunk.choices[0].text;
  const tools = [{ type: "function", function: { name: "f" } }];
  const error = await client.chat.completions.create({ ...request, tools }).catch((thrown) => thrown);
  const replies = [whole, streamed].map((reply) => reply.choices[0].message.content);
  console.log(JSON.stringify({ replies, text, refused: error instanceof BadRequestError && error.param }));
}

main();
