// Runs in the check's sandbox: has Node's test runner report its counts.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const write = (...words) => appendFileSync(new URL("report", import.meta.url), words.join(" ") + "\n");
const report = (...counts) => write("node", process.pid, ...counts);

// A file that exits before its first test is reported as one test, named after the file.
const neverReachedItsTests = ({ name, nesting }) =>
  nesting === 0 &&
  /\.[cm]?[jt]s$/.test(name) &&
  existsSync(resolve(name)) &&
  readFileSync(resolve(name), "utf8").includes("node:test");

report();

export default async function* count(events) {
  let [ran, failed, skipped] = [0, 0, 0];
  const files = new Map();
  for await (const { type, data } of events) {
    if (type !== "test:pass" && type !== "test:fail") continue;
    if (data.skip || data.todo) skipped += 1;
    else if (type === "test:fail") failed += 1;
    const counted = Number(data.details?.type !== "suite" && !neverReachedItsTests(data));
    const file = data.file?.startsWith("file:") ? fileURLToPath(data.file) : data.file;
    if (file) files.set(file, (files.get(file) ?? 0) + counted);
    ran += counted;
  }
  report(ran, failed, skipped);
  for (const [file, tests] of files) write("file", tests, 0, resolve(file));
}
