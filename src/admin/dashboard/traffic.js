// Keeps the fleet's recent rates for the chart.

/** @import { Traffic } from "./types.js" */

/** @typedef {{ requests: number, origin: number, at: number, joined: boolean }} Sample */

const KEPT_MS = 300_000;
/** A line across a longer silence would pass for a reading. */
const LONGEST_STEP_MS = 10_000;

/**
 * @param {Sample[]} samples
 * @param {Traffic} traffic
 * @param {number} at in milliseconds
 * @returns {Sample[]}
 */
export function withSample(samples, traffic, at) {
  const joined = at - (samples.at(-1)?.at ?? -Infinity) <= LONGEST_STEP_MS;
  const { requests_per_second: requests, origin_requests_per_second: origin } = traffic;
  return [...samples.filter((old) => at - old.at <= KEPT_MS), { requests, origin, at, joined }];
}
