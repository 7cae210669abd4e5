// Chromium, and the worker that tests/services/page.rs has started.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

export const { PAGE_URL: url, PAGE_TOKEN: token, TIDEMARK_PROGRAM: program } = process.env;
assert(url && token && program, "run this test with `ops/test page`");

const PATIENCE_MS = 60_000;
const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();

export const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
export const context = await browser.newContext({ timezoneId: "Asia/Kolkata", viewport: { width: 1280, height: 900 } });
context.setDefaultTimeout(PATIENCE_MS);

export const requested = [];
export const faults = [];
context.on("request", (request) => requested.push(request.url()));
context.on("weberror", (error) => faults.push(error.error().stack));
context.on(
  "console",
  (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
);

/** An event that is text is sent as it is. */
export function feed(...events) {
  const input = events.map((event) => (typeof event === "string" ? event : JSON.stringify(event))).join("\n");
  execFileSync(program, ["feed", "-"], { input, stdio: "pipe" });
}

export async function eventually(look, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!isDeepStrictEqual(await look(), expected) && Date.now() < deadline) await setTimeout(50);
  assert.deepEqual(await look(), expected);
}

export const panel = (page, name) => page.getByRole("region", { name, exact: true });

export const rowsOf = (locator) =>
  locator.locator("tbody tr").evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}
