// The table of entries, and what its buttons do.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launchBrowser, openTab, startInstance, until } from "./rig.js";

// A header that is not in the key, so that only the origin's `Vary` tells its values apart.
const SCHEME = "sec-ch-prefers-color-scheme";

const browser = await launchBrowser();
after(() => browser.close());

test("a prefix or a wildcard that covers everything waits for a yes", async (t) => {
  const instance = await startInstance(t);
  await instance.isHit("/a");
  const { page } = await openTab(t, browser, instance.dashboard);
  for (const { kind, subject } of [
    { kind: "prefixes", subject: "/" },
    { kind: "prefixes", subject: "/b http://127.0.0.1/c/.." },
    { kind: "urls", subject: "/*" },
  ]) {
    await page.getByLabel("Purge by").selectOption(kind);
    await page.getByLabel("What to purge").fill(subject);
    await page.keyboard.press("Enter");
    await page.getByRole("button", { name: "Cancel" }).click();
  }
  assert.equal(await instance.isHit("/a"), true);
});

test("a row's Purge takes one entry, follows Soft, and keeps the keyboard's place", async (t) => {
  const instance = await startInstance(t);
  for (const path of ["/a", "/b", "/c"]) await instance.isHit(path);
  const { page, errors } = await openTab(t, browser, instance.dashboard);

  await page.getByRole("button", { name: /^Purge .*\/a$/ }).dblclick({ delay: 150 });
  await until(page, "#purge-result", /Purged .*\/a, with every query/);
  await until(page, "#entries tr", /\/a.*gone/);
  assert.equal(await instance.isHit("/b"), true);

  await page.getByLabel("Soft").check();
  for (const verb of ["Explain", "Purge"]) {
    await page.getByRole("button", { name: new RegExp(`^${verb} .*/c$`) }).press("Enter");
    await until(page, verb === "Purge" ? "#entries tr" : "#explanation", /\/c.*(expired|fresh)/);
    assert.match(await page.evaluate(() => document.activeElement?.ariaLabel ?? ""), /\/c$/);
  }
  assert.deepEqual(errors, []);
});

test("a URL can be found, explained, shown and purged as the table spells it", async (t) => {
  const instance = await startInstance(t, {
    origin: ({ headers }, reply) => reply.setHeader("Vary", SCHEME).end(`${headers[SCHEME]} cup`),
  });
  for (const scheme of ["light", "dark"]) await instance.isHit("/café", { [SCHEME]: scheme });
  const { page, errors } = await openTab(t, browser, instance.dashboard);
  for (const text of ["café", `http://${instance.address()}/caf%C3%A9`]) {
    await page.getByLabel("Search entries").fill(text);
    await until(page, "#entries-note", `2 entries with “${text}”`);
  }
  assert.equal(new Set(await page.locator("#entries .url").allTextContents()).size, 2);

  const spelled = (await page.locator("#entries code").first().textContent()) ?? "";
  await page.getByLabel("Path or URL").fill(spelled);
  await page.keyboard.press("Enter");
  await until(page, "#explanation", "/{*rest}");
  await page.locator("#explain-show").click();
  await until(page, "#stored", /vary: sec-ch-.*light cup/s);
  await until(page, "#stored", "dark cup");
  await page.keyboard.press("Escape");
  await page.getByLabel("What to purge").fill(spelled);
  await page.keyboard.press("Enter");
  await until(page, "#entries-note", "No entries");
  assert.deepEqual(errors, []);
});

test("a long URL or many tags squeeze no other row, and a phone shows the URL with Purge", async (t) => {
  const tags = Array.from({ length: 50 }, (_, index) => `tag-number-${index}`).join(",");
  const instance = await startInstance(t, {
    origin: ({ url }, reply) => reply.setHeader("Cache-Tag", url === "/z" ? tags : "a").end(),
  });
  await instance.isHit("/a");
  const { page } = await openTab(t, browser, instance.dashboard);
  const first = page.locator("#entries .url").first();
  const before = await first.boundingBox();
  for (const path of ["/z", `/${"w".repeat(600)}`]) await instance.isHit(path);
  await page.getByRole("button", { name: "Refresh" }).click();
  await until(page, "#entries", "47 more");
  const after = await first.boundingBox();
  assert.equal(after?.width, before?.width);
  assert(before && after && after.height < before.height + 1);

  await page.setViewportSize({ width: 390, height: 700 });
  for (const part of [first, page.getByRole("button", { name: /^Purge .*\/a$/ })]) {
    const box = await part.boundingBox();
    assert(box && box.x >= 0 && box.x + box.width <= 390);
  }
});

test("explain is dimmed without contact, forgets a restart's entries, and speaks plainly", async (t) => {
  const instance = await startInstance(t, {
    origin: (_, reply) => reply.setHeader("Vary", SCHEME).end(),
  });
  await instance.isHit("/a");
  const { page } = await openTab(t, browser, instance.dashboard);
  const ask = async (/** @type {string} */ headers) => {
    await page.getByLabel("Request headers").fill(headers);
    await page.getByLabel("Path or URL").fill("/a");
    await page.keyboard.press("Enter");
  };
  await ask(`${SCHEME}: dark`);
  await until(page, "#explanation", "Give the request headers that the client sends.");
  await page.getByLabel("What to purge").fill("albums");
  await page.keyboard.press("Enter");
  await until(page, "#purge-result", "Failed. expected a path");

  await ask("");
  await until(page, "#explanation", "Cached.");
  await instance.stop();
  await page.locator(".outdated #explanation.live").waitFor();
  await instance.start();
  await until(page, "#explanation", "Nothing is stored");
});
