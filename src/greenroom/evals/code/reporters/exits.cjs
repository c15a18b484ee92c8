// Runs in the check's sandbox, before each Node program: notes a test file that is ended early.
const { appendFileSync, readFileSync } = require("node:fs");
const { join } = require("node:path");

const INSIDE = "GREENROOM_INSIDE_A_NODE_TEST"; // a program that a test starts may exit as it likes

function script() {
  try {
    return readFileSync(require.resolve(process.argv[1]), "utf8");
  } catch {
    return "";
  }
}

const isRunner = process.execArgv.includes("--test");
const text = isRunner || process.env[INSIDE] ? "" : script();
if (text.includes("node:test")) {
  process.env[INSIDE] = "1";
  if (!text.includes("process.exit") && !process.execArgv.includes("--test-force-exit")) {
    const exit = process.reallyExit;
    process.reallyExit = (code) => {
      // A run that has started and has no counts is one that never finished.
      if (!code) appendFileSync(join(__dirname, "report"), `node ${process.pid}\n`);
      exit.call(process, code);
    };
  }
}
