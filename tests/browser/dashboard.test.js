// The dashboard as the person on call uses it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import axe from "axe-core";

import { KEY, PHONE, Site, heading, literal } from "./site.js";

/** @typedef {import("playwright-core").Page} Page */

/** Follows links through every view, and calls `visit` in each. @param {Page} page @param {string} table @param {(view: string) => Promise<void>} visit */
async function tour(page, table, visit) {
  /** @type {[string, import("playwright-core").Locator, string][]} */
  const steps = [
    ["runs", page.getByRole("link", { name: "Runs", exact: true }), "Runs"],
    ["run", page.locator("tbody a").first(), "Daily run"],
    ["tables", page.getByRole("link", { name: "Tables", exact: true }), "Tables"],
    ["table", page.getByRole("link", { name: table }), table],
    ["streams", page.getByRole("link", { name: "Streams", exact: true }), "Streams"],
  ];
  await visit("overview");
  for (const [view, link, title] of steps) {
    await link.click();
    await heading(page, title);
    await visit(view);
  }
}

/** @param {Page} page */
const overflow = (page) =>
  page.evaluate(() => document.documentElement.scrollWidth - document.documentElement.clientWidth);

/** @param {Page} page @param {import("playwright-core").Locator} target */
async function tabTo(page, target) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press("Tab");
    if (await target.evaluate((element) => element === document.activeElement)) return;
  }
  assert.fail("the Tab key does not reach it");
}

test("failures come first, and are retried alone or together", async (t) => {
  const site = await Site.start(t);
  site.failRun("Sales.Stores", "Sales.Orders", "Stock.Products");
  const page = await site.open();
  await heading(page, "3 tables failed");
  const problem = page.getByRole("article").filter({ hasText: "Sales.Stores" });
  assert.match(await problem.innerText(), /Failed[^]*Sales\.Stores[^]*What to do\s+\w/);
  assert.ok(((await problem.boundingBox())?.y ?? Infinity) < 500);

  await page.getByRole("button", { name: "Retry Sales.Stores" }).dblclick();
  await heading(page, "2 tables failed");
  await page.getByRole("link", { name: "Follow the run" }).click();
  await heading(page, /Succeeded/);
  const loaded = () => site.runs().map((run) => run.tables.map((table) => table.source));
  assert.deepEqual(loaded()[0], ["Sales.Stores"]);
  assert.equal(loaded().length, 4);

  await page.goBack();
  await page.getByRole("link", { name: "see the run" }).first().click();
  await page.getByRole("button", { name: "Retry 2 tables" }).click();
  await page.getByText("Loading 2 tables again").waitFor();
  await page.getByRole("link", { name: "Overview" }).click();
  await heading(page, "All tables are loaded");
  assert.equal(await page.getByRole("article").count(), 0);
});

test("a run is followed live, and cancelled by keyboard alone", async (t) => {
  const site = await Site.start(t);
  // As if a worker on another machine were loading this table, so that the run must wait.
  site.sql(
    "warehouse",
    `INSERT INTO "meta.Lakelift_Leases" SELECT destination, 'other', 'other', 'other', '2999-01-01 00:00:00'
     FROM "meta.Lakelift_Targets" WHERE name = 'Sales.Stores'`,
  );
  const body = JSON.stringify({ loadIndicator: "Daily" });
  await fetch(`${site.url}/api/main`, { method: "POST", body, headers: { "x-functions-key": KEY } });
  const page = await site.open();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await tabTo(page, page.getByRole("link", { name: "Daily run" }).first());
  await page.keyboard.press("Enter");
  await heading(page, /Running/);
  await page.getByText("4 of 5").waitFor();
  assert.equal(await page.getByRole("img", { name: /into the run/ }).count(), 4);

  await tabTo(page, page.getByRole("button", { name: "Cancel run" }));
  // The focus must outlast the updates of the page.
  for (let polls = 0; polls < 2; polls++) await page.waitForResponse(/\/runs\//);
  await page.keyboard.press("Enter");
  await page.keyboard.press("Escape");
  assert.equal(site.runs()[0].status, "Running");
  await page.keyboard.press("Enter");
  await tabTo(page, page.getByRole("button", { name: "Cancel the run" }));
  await page.keyboard.press("Enter");
  await heading(page, /Cancelled/);
  assert.equal(site.runs()[0].status, "Cancelled");
  await tabTo(page, page.getByRole("button", { name: "Retry Sales.Stores" }));
});

test("views are linkable, and charts give their numbers", async (t) => {
  const site = await Site.start(t);
  site.addHistory();
  const page = await site.open("#/tables");
  await page.keyboard.press("/");
  await page.keyboard.type("sales ord");
  await page.getByRole("button", { name: "Rows read" }).click();
  const names = await page.locator("tbody a").allInnerTexts();
  assert.deepEqual(names.toSorted(), ["Sales.OrderLines", "Sales.Orders"]);
  await page.reload();
  await heading(page, "Tables");
  assert.deepEqual(await page.locator("tbody a").allInnerTexts(), names);
  assert.equal(await page.getByRole("searchbox").inputValue(), "sales ord");

  await page.getByRole("link", { name: "Sales.OrderLines" }).click();
  const flow = page.getByRole("group", { name: /changed rows/ });
  assert.match(await flow.innerText(), /Deleted 500\s+in all/);
  await flow.press("ArrowLeft");
  await flow.press("ArrowLeft");
  await flow.getByText("Deleted 10").waitFor();
  assert.equal(await page.locator("canvas").count(), 4);
  assert.match(await page.locator("dl").innerText(), /Equal 3 h ago/);

  await page.evaluate(() => (location.hash = "#/runs/no-such-run"));
  await page.getByText("The run log has no such run").waitFor();
});

test("hostile names and errors stay text, and fit a phone", async (t) => {
  const site = await Site.start(t);
  const name = `<img src=x onerror=alert(1)></script>'${"W".repeat(60)}`;
  const [table, hostile] = [literal(name), literal("<b id=pwned>\u202e<svg onload=alert(2)>")];
  site.sql(
    "warehouse",
    `UPDATE "meta.ADLS_Metadata" SET SourceTable = ${table}, TargetTable = ${table} WHERE SourceTable = 'Stores';
     UPDATE "meta.ADLS_Metadata" SET LoadType = ${hostile} WHERE SourceTable = 'Products'`,
  );
  site.addHistory();
  site.lakelift(["run", "--indicator", "Daily"], 1);
  site.sql(
    "warehouse",
    `UPDATE "meta.Lakelift_Streams" SET error = ${hostile}, remedy = ${table}, "position" = ${table}`,
  );
  const page = await site.open("", PHONE);
  await heading(page, "3 tables failed");
  await tour(page, name, async (view) => {
    if (view !== "runs") assert.ok((await page.locator("main").innerText()).includes(name), view);
    assert.equal(await page.locator("main :is(img, svg, script, #pwned)").count(), 0, view);
    assert.equal(await overflow(page), 0, view);
  });
});

test("every view is accessible: light, dark and on a phone", async (t) => {
  const site = await Site.start(t);
  site.addHistory();
  site.sql("warehouse", `UPDATE "meta.ADLS_Metadata" SET WaterfallColumn = 'Modified' WHERE SourceTable = 'Orders'`);
  site.lakelift(["run", "--indicator", "Daily"], 1);
  const looks = { light: {}, dark: { colorScheme: /** @type {const} */ ("dark") }, phone: PHONE };
  for (const [look, options] of Object.entries(looks)) {
    const page = await site.open("", options);
    await page.evaluate(axe.source);
    await tour(page, "Sales.Orders", async (view) => {
      const folder = process.env.LAKELIFT_SCREENSHOTS;
      if (folder) await page.screenshot({ path: `${folder}/${view}-${look}.png`, fullPage: view !== "runs" });
      /** @type {import("axe-core").AxeResults} */
      const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'] })");
      const found = violations.map(({ id, nodes }) => `${view}, ${look}: ${id} at ${nodes[0].html}`);
      assert.deepEqual(found, []);
      assert.equal(await overflow(page), 0, view);
    });
    const theme = () => page.locator("html").getAttribute("data-theme");
    assert.equal(await theme(), look === "dark" ? "dark" : "light");
    await page.getByRole("button", { name: "Dark colours" }).click();
    await page.reload();
    assert.equal(await theme(), look === "dark" ? "light" : "dark");
  }
});

test("an empty site says what to do, and a lost connection shows", async (t) => {
  const site = await Site.start(t, { demo: false, key: "" });
  const page = await site.open();
  await page.getByText("lakelift discover").waitFor();
  await page.getByRole("link", { name: "Streams" }).click();
  await page.getByText("No change streams").waitFor();

  await site.stop();
  await page.getByRole("link", { name: "Runs" }).click();
  await page.getByRole("alert").getByText("The connection to Lakelift is lost").waitFor();
  await site.serve();
  await page.getByText("No runs yet").waitFor();
  assert.equal(await page.getByRole("alert", { includeHidden: true }).innerText(), "");
});

test("the key leaves the address, and only its own tab keeps it", async (t) => {
  const site = await Site.start(t, { demo: false });
  const page = await site.open("#/runs");
  assert.equal(page.url(), `${site.url}/api/dashboard#/runs`);
  await page.reload();
  await page.getByText("No runs yet").waitFor();

  const stranger = await site.blankPage();
  await stranger.goto(page.url());
  await heading(stranger, "Enter the key");
});

for (const key of ["", KEY]) {
  test(`another site can neither act, read nor frame, ${key ? "even if it knows the" : "where there is no"} key`, async (t) => {
    const other = createServer((_, response) => response.setHeader("content-type", "text/html").end("<body>other"));
    await once(other.listen(0, "127.0.0.1"), "listening");
    t.after(() => other.close());
    const { port } = /** @type {import("node:net").AddressInfo} */ (other.address());

    const site = await Site.start(t, { key });
    site.failRun("Sales.Stores");
    const { runId } = JSON.parse(site.lakelift(["status", "latest", "--json"]));
    const address = (/** @type {string} */ path) => `${site.url}/api/dashboard${path}?code=${encodeURIComponent(key)}`;
    const urls = { retry: address(`/runs/${runId}/retry`), data: address("/overview"), page: address("") };
    const page = await site.blankPage();
    await page.goto(`http://localhost:${port}/`);

    const outcomes = await page.evaluate(async ({ retry, data, page }) => {
      const frame = Object.assign(document.createElement("iframe"), { src: page });
      await new Promise((loaded) => document.body.appendChild(frame).addEventListener("load", loaded));
      const attempts = [
        fetch(retry, { method: "POST", body: "{}", headers: { "x-lakelift-action": "1" } }),
        fetch(retry, { method: "POST", body: "{}", mode: "no-cors" }).then((response) => response.json()),
        fetch(data),
      ];
      return (await Promise.allSettled(attempts)).map((outcome) => outcome.status);
    }, urls);
    assert.deepEqual(outcomes, ["rejected", "rejected", "rejected"]);
    assert.equal(await page.frameLocator("iframe").getByText("Overview").count(), 0);

    const posted = page.waitForResponse(urls.retry);
    await page.evaluate((action) => {
      document.body.appendChild(Object.assign(document.createElement("form"), { method: "post", action })).submit();
    }, urls.retry);
    assert.equal((await posted).status(), 403);
    assert.equal(site.runs().length, 3);
  });
}

test("many tables with one cause are one problem, and long lists come in parts", async (t) => {
  const site = await Site.start(t, { demo: false });
  site.sql(
    "warehouse",
    `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 260)
     INSERT INTO "meta.ADLS_Metadata" (LoadIndicator, LoadType, SourceTable, TargetTable) SELECT 'Daily', 'Full', i, i FROM n`,
  );
  site.lakelift(["run", "--indicator", "Daily"], 1);
  const page = await site.open();
  await heading(page, "260 tables failed");
  assert.equal(await page.getByRole("article").count(), 1);
  await page.getByText("and 257 more").click();
  await page.getByRole("button", { name: "Retry 100", exact: true }).click();
  await page.getByText("Loading 1 table again").waitFor();

  await page.getByRole("link", { name: "Tables", exact: true }).click();
  await page.getByText("100 of 260").waitFor();
  await page.getByRole("button", { name: "Show more" }).click();
  assert.equal(await page.locator("tbody tr").count(), 260);
});

test("a difference that verify finds shows with its repair, until verify finds none", async (t) => {
  const site = await Site.start(t);
  site.sql("warehouse", `DELETE FROM "Sales.Stores" WHERE StoreID = 1`);
  site.lakelift(["verify", "--table", "Stores"], 1);
  const page = await site.open();
  await heading(page, "1 table needs a look");
  const [program, ...repair] = (await page.locator(".remedy code").innerText()).split(" ");
  assert.equal(program, "lakelift");
  site.lakelift(repair);
  site.lakelift(["verify", "--table", "Stores"]);
  await page.reload();
  await heading(page, "All tables are loaded");
});
