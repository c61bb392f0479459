// The chart's rates, across what makes counters jump.

/** @import { Status } from "../../src/admin/dashboard/types.js" */

import assert from "node:assert/strict";
import { test } from "node:test";
import { Traffic } from "../../src/admin/dashboard/traffic.js";

/** @param {Record<string, number>} hits by route */
function status(hits, instance = "one") {
  const none = {
    l2: 0,
    stale: 0,
    collapsed: 0,
    miss: 0,
    bypass: 0,
    method: 0,
    refused: 0,
    composed: 0,
  };
  const routes = Object.entries(hits).map(([route, l1]) => ({
    route,
    outcomes: { ...none, l1 },
    reasons: {},
    origin_requests: 0,
  }));
  return /** @type {Status} */ ({ instance, uptime: 0, routes });
}

test("a reset, another instance or a long silence leaves a gap, never a spike", () => {
  for (const { hits, instance, at } of [
    { hits: 5, instance: "one", at: 3000 },
    { hits: 9000, instance: "two", at: 3000 },
    { hits: 9000, instance: "one", at: 60_000 },
  ]) {
    const traffic = new Traffic();
    traffic.record(status({ a: 100 }), 0);
    traffic.record(status({ a: 120 }), 2000);
    traffic.record(status({ a: hits }, instance), at);
    traffic.record(status({ a: hits + 7 }, instance), at + 1000);
    traffic.record(status({ a: hits + 9 }, instance), at + 2000);
    assert.deepEqual(
      traffic.samples.map(({ requests }) => requests),
      [10, 7, 2],
    );
    assert.deepEqual(
      traffic.samples.map(({ joined }) => joined),
      [false, false, true],
    );
  }
});

test("routes that a reload adds or removes do not count as traffic", () => {
  const traffic = new Traffic();
  traffic.record(status({ kept: 10, removed: 500 }), 0);
  assert.equal(traffic.record(status({ kept: 13, restored: 900 }), 1000)?.requests, 3);
});
