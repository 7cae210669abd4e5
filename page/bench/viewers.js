// Measures what viewers cost a worker that needs no token, such as the one of `ops/demo --live`.
//
//   node page/bench/viewers.js URL PID [SECONDS]

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

const [url, pid, seconds = 30] = process.argv.slice(2);
const VIEWS = ["overview", "windows", "lateness", "analyzers", "alerts"];
const TABS = 20;

/** Linux counts in hundredths of a second, so these ticks in a second are a percentage of one core. */
function ticks() {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return Number(fields[11]) + Number(fields[12]);
}

async function report(viewers) {
  const before = ticks();
  await setTimeout(seconds * 1000);
  console.log(`${viewers}: ${((ticks() - before) / seconds).toFixed(1)}% of one core`);
}

await report("nobody");

const { hostname, port } = new URL(url);
const stalled = connect(port, hostname).pause();
stalled.on("error", () => console.log("the worker has closed the stalled connection"));
stalled.write("GET /v1/live HTTP/1.1\r\nHost: localhost\r\n\r\n");
await report("one listener that reads nothing");
stalled.destroy();

const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
// Each tab is like a browser of its own, so each has its own stream of events.
for (let number = 0; number < TABS; number++) {
  const tab = await browser.newPage({ reducedMotion: "reduce", viewport: { width: 800, height: 400 } });
  await tab.goto(`${url}#view=${VIEWS[number % VIEWS.length]}`);
}
await report(`${TABS} tabs, just opened`);
await report(`${TABS} tabs`);
await browser.close();
