// Reads {url, headers, messages, tools, context}, runs it with npm's client, and prints what that saw.
const { HttpAgent } = require("@ag-ui/client");

async function main() {
  const { url, headers, messages, ...input } = JSON.parse(require("fs").readFileSync(0, "utf8"));
  const agent = new HttpAgent({ url, headers, initialMessages: messages });
  const events = [];
  let error = null;
  try {
    await agent.runAgent(input, { onEvent: ({ event }) => void events.push(event) });
  } catch (thrown) {
    error = String(thrown);
  }
  console.log(JSON.stringify({ events, error, messages: agent.messages }));
}

main();
