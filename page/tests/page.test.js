// One visit to the page. Each step goes on from the one before.

import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { browser, context, eventually, faults, feed, panel, requested, rowsOf, signIn, token, url } from "./browser.js";

const MINUTE = 60_000;
const MARKUP = '<img src="x" onerror="document.title=1">';
// The events end near the present, because an alert on an old window does not stand.
const start = Math.floor(Date.now() / MINUTE) * MINUTE - 10 * MINUTE;
const at = (minute) => start + minute * MINUTE;
const shown = (minute) => new Date(at(minute)).toISOString().slice(0, 19).replace("T", " ");
const view = (minute, page, bytes = 1) => ({ ts: at(minute), page, bytes });
const ask = (path) => fetch(`${url}/v1/${path}`, { headers: { authorization: `Bearer ${token}` } });

const page = await context.newPage();
const visit = (fragment) => page.goto(`${url}/#${fragment}`);
const results = async (tab) => (await rowsOf(panel(tab, "Results"))).map((cells) => cells.slice(1, 4));
after(() => browser.close());

test("the binary has every file, under a strict policy, and no data without the token", async () => {
  const source = new URL("../src/", import.meta.url);
  for (const name of (await readdir(source, { recursive: true })).filter((name) => /\.(js|css|svg|html)$/.test(name))) {
    const response = await fetch(name === "index.html" ? url : `${url}/page/${name}`);
    assert.equal(await response.text(), await readFile(new URL(name, source), "utf8"), name);
    assert.match(response.headers.get("content-security-policy"), /^default-src 'none'; script-src 'self';/);
  }
  for (const path of ["deployment", "live", "alerts", "lateness/s", "left-out/s", "unusable/s"]) {
    assert.equal((await fetch(`${url}/v1/${path}`)).status, 401, path);
  }
  assert.equal((await ask("lateness/other")).status, 404);
});

test("it asks for the token, and says that there is nothing yet", async () => {
  await visit("");
  await signIn(page, "wrong");
  await page.getByText("The worker refused that token.").waitFor();
  await signIn(page, token);
  await page.getByRole("heading", { name: "Tidemark is running, and waits for its first event." }).waitFor();
  await page.getByText("No results in this range").waitFor();
});

test("the overview has the ledger, and the partition that holds the stream back", async () => {
  const minutes = [0, 1, 2, 3, 4, 5, 6, 7, 8];
  feed(
    ...minutes.flatMap((minute) => [...Array(7).fill(view(minute, "/home")), view(minute, MARKUP)]),
    view(8, "/home", "many"),
    `{"ts":${at(8)},"page":"/big","bytes":9007199254740993}`,
    view(9.5, "/home"),
    view(1, "/home"),
    MARKUP,
  );
  const ledger = page.getByRole("list", { name: "Ledger" }).getByRole("listitem");
  await eventually(
    () => ledger.allTextContents(),
    ["76 accepted", "0 filtered", "0 duplicates", "1 dead", "0 skipped"],
  );
  await page.getByText(/New windows wait for .*-input:0, because its events are the oldest/).waitFor();
  await page.getByRole("link", { name: "1 alert is raised." }).click();
});

test("the alerts that stand are listed with every digit", async () => {
  const raised = async () => (await rowsOf(panel(page, "Raised now"))).map((cells) => [cells[1], cells[2], cells[4]]);
  await eventually(raised, [["heavy", "/big", "bytes 9,007,199,254,740,993views 1"]]);
});

test("a correction reaches more tabs than a browser has connections, and shows the value before", async () => {
  const tabs = [page];
  await visit("view=windows&key=/home");
  for (let count = 0; count < 6; count++) {
    const [tab] = await Promise.all([context.waitForEvent("page"), page.evaluate(() => void open(location.href))]);
    tabs.push(tab);
  }
  const states = [["on time", "8"], ...Array(4).fill(["on time", "7"]), ...Array(4).fill(["final", "7"])];
  const before = states.map((state) => ["/home", ...state]);
  for (const tab of tabs) await eventually(() => results(tab), before);
  // With no query answered, only the stream of events can bring the correction.
  await context.route("**/v1/window/**", () => {});
  const point = page.locator(".plot g:has(> svg > .mark)").nth(7).locator("svg:has(> .mark)");
  const heightBefore = Number.parseFloat(await point.getAttribute("y"));
  feed(view(7, "/home"));
  for (const tab of tabs) await eventually(() => results(tab), before.with(1, ["/home", "corrected", "78"]));
  assert.equal(await panel(page, "Results").locator("s").first().textContent(), "7");
  assert.equal(await point.locator(".correction").count(), 1);
  assert(Number.parseFloat(await point.getAttribute("y")) < heightBefore);
  await context.unrouteAll({ behavior: "ignoreErrors" });
  for (const tab of tabs.slice(1)) await tab.close();
  await page.reload();
});

test("the keyboard reads the chart, and the address holds the key and the time zone", async () => {
  await page.locator(".plot").focus();
  await page.keyboard.press("End");
  await page.keyboard.press("ArrowLeft");
  await eventually(async () => (await page.locator(".tooltip strong").textContent()).slice(0, 19), shown(7));
  await page.getByRole("link", { name: "Local" }).press("Enter");
  await panel(page, "Top keys").getByRole("link", { name: MARKUP }).press("Enter");
  await page.reload();
  const newest = async () => (await rowsOf(panel(page, "Results")))[0]?.slice(0, 2).map((text) => text.split(" – ")[0]);
  await eventually(newest, [shown(8 + 330), MARKUP]);
});

test("the CSV has the keys of the chart under one header", async () => {
  await visit("view=windows");
  await eventually(async () => (await results(page)).length, 19);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download CSV").click()]);
  const [header, ...lines] = (await readFile(await download.path(), "utf8")).trim().split("\n");
  assert.deepEqual([header, lines.length], ["start,end,key,kind,revision,views,bytes", 19]);
  assert(lines.some((line) => line.endsWith(",/home,correction,1,8,8")));
});

test("lateness agrees with the ledger, and shows what was left out", async () => {
  await visit("view=lateness");
  const notes = panel(page, "How late events arrive").locator(".tile .about");
  await eventually(async () => (await notes.allTextContents()).slice(0, 3), ["75 events", "1 event", "1 event"]);
  const [, , withNoAllowance, , current, withHalfAnHour] = (await rowsOf(page.locator(".choices")))[4];
  assert.deepEqual([withNoAllowance, current, withHalfAnHour], ["2.6%", "now 1.3%", "0%"]);
  await panel(page, "Too-late events")
    .getByText(JSON.stringify(view(1, "/home")))
    .waitFor();
  await panel(page, "Dead letters").getByText(MARKUP, { exact: true }).waitFor();
  await panel(page, "Unusable values")
    .getByText(JSON.stringify(view(8, "/home", "many")))
    .waitFor();
});

test("an analyzer has its total, its chart and its ranking", async () => {
  await visit("view=analyzers");
  const ranked = panel(page, "Top keys").getByRole("link");
  await eventually(() => ranked.allTextContents(), ["/home67", `${MARKUP}9`, "/big1"]);
  await eventually(() => page.locator(".figure").allTextContents(), ["77", "3"]);
  await page.locator(".plot").waitFor();
  const { items } = await (await ask("analyzer/views?at=latest&by_key&top=2")).json();
  assert.deepEqual(
    items.map(({ value }) => value),
    [67, 9],
  );
  assert.equal((await ask("analyzer/views?top=2")).status, 400);
});

test("a series is read by index value and time, a page at a time", async () => {
  await visit("view=series");
  await page.getByLabel("Index value").fill("/home");
  await page.keyboard.press("Enter");
  const times = async () => (await rowsOf(panel(page, "Items"))).map(([time]) => time);
  await eventually(async () => (await times()).length, 50);
  await page.getByText("Next page").click();
  await eventually(async () => (await times()).length, 17);
  await page.getByLabel("From").fill(shown(9).slice(0, 16).replace(" ", "T"));
  await eventually(times, [shown(9.5)]);
});

test("every view fits a phone, and follows the dark", async () => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.setViewportSize({ width: 360, height: 740 });
  const views = {
    overview: ".plot",
    windows: ".plot",
    lateness: ".choices",
    analyzers: ".plot",
    alerts: "td .bad",
    "series&index=/home": ".item",
  };
  for (const [name, content] of Object.entries(views)) {
    await visit("view=alerts&name=none");
    await page.getByText("This deployment has no alert named none").waitFor();
    await visit(`view=${name}`);
    await page.locator(content).first().waitFor();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, name);
  }
});

test("it says when what it shows is out of date, and recovers", async () => {
  await context.route("**/v1/series/**", (route) => route.abort());
  const warning = page.getByText("This is out of date: the worker does not answer.");
  await warning.waitFor();
  await context.unrouteAll();
  await warning.waitFor({ state: "detached" });
});

test("a session is drawn to its end, and a key with too many windows shows its newest", async () => {
  const busy = Array.from({ length: 3000 }, (_, place) => ({ ts: at(9.5) + 2 * place, page: "/busy" }));
  feed(...busy, view(10, "/home"));
  const newestKey = async (name) => (await (await ask(`window/${name}?latest`)).json()).items[0]?.key;
  for (const name of ["visits", "waves"]) await eventually(() => newestKey(name), "/busy");
  await page.setViewportSize({ width: 1280, height: 900 });
  await visit("view=windows&name=visits&range=5m");
  const secondsDrawn = async () => {
    const [, from, to] = (await page.locator("path.line").getAttribute("d")).match(/^M(.+),.+H(.+)$/) ?? [];
    return Math.round(((to - from) / 100) * 300);
  };
  await eventually(secondsDrawn, 11);
  await visit("view=windows&name=waves&range=5m");
  await page.getByText("is shown only in part").waitFor();
  const newestWindow = async () => (await rowsOf(panel(page, "Results")))[0]?.[0];
  await eventually(async () => /:35\.99\d$/.test(await newestWindow()), true);
});

test("nothing went to another host, no address held the token, and no script failed", () => {
  assert.deepEqual(
    requested.filter((one) => !one.startsWith(`${url}/`) || one.includes(token) || one.endsWith("/x")),
    [],
  );
  assert.deepEqual(faults, []);
});
