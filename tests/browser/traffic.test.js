// The chart's samples.

/** @import { Traffic } from "../../src/admin/dashboard/types.js" */

import assert from "node:assert/strict";
import { test } from "node:test";
import { withSample } from "../../src/admin/dashboard/traffic.js";

test("a long silence leaves a gap, and old samples go", () => {
  const traffic = /** @type {Traffic} */ ({ requests_per_second: 5 });
  const samples = [0, 200_000, 201_000, 301_000].reduce(
    (all, at) => withSample(all, traffic, at),
    /** @type {ReturnType<typeof withSample>} */ ([]),
  );
  assert.deepEqual(
    samples.map(({ joined }) => joined),
    [false, true, false],
  );
});
