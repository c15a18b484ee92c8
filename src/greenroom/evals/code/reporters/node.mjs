// Runs in the check's sandbox: has Node's test runner report its counts.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";

const report = (...counts) =>
  appendFileSync(new URL("report", import.meta.url), ["node", process.pid, ...counts].join(" ") + "\n");

// A file that exits before its first test is reported as one test, named after the file.
const neverReachedItsTests = ({ name, nesting }) =>
  nesting === 0 &&
  /\.[cm]?[jt]s$/.test(name) &&
  existsSync(resolve(name)) &&
  readFileSync(resolve(name), "utf8").includes("node:test");

report();

export default async function* count(events) {
  let [ran, failed, skipped] = [0, 0, 0];
  for await (const { type, data } of events) {
    if (type !== "test:pass" && type !== "test:fail") continue;
    if (data.skip || data.todo) skipped += 1;
    else if (type === "test:fail") failed += 1;
    if (data.details?.type !== "suite" && !neverReachedItsTests(data)) ran += 1;
  }
  report(ran, failed, skipped);
}
