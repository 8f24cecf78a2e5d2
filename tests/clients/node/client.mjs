// Calls the proxy at the base URL given, and prints what the client made of each reply.
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "none", maxRetries: 0 });
const asking = (content) => ({ model: "m", messages: [{ role: "user", content }] });
const failure = (error) => ({ kind: error.constructor.name, code: error.code, status: error.status });
const text = (completion) => completion.choices[0].message.content;

const mail = "Write to ana@example.com";
const { data, response } = await client.chat.completions.create(asking(mail)).withResponse();

console.log(
  JSON.stringify({
    action: response.headers.get("x-guard-action"),
    whole: text(data),
    streamed: text(await client.chat.completions.stream(asking(mail)).finalChatCompletion()),
    responses: (await client.responses.stream({ model: "m", input: mail }).finalResponse()).output[0].content[0].text,
    blocked: await client.chat.completions.create({ ...asking("MARKER"), stream: true }).catch(failure),
    cut: await client.chat.completions.stream(asking("Stop early")).finalChatCompletion().catch(failure),
  }),
);
