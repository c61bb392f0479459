// Turns the instance's counters into rates.

/** @import { Route, Status } from "./types.js" */

/** @typedef {{ requests: number, saved: number, composed: number, origin: number }} Counts */
/** @typedef {Counts & { at: number, joined: boolean }} Sample Per second, at a time in ms. */

const KEPT_MS = 300_000;
/** An average over a longer silence would pass for a reading. */
const LONGEST_STEP_MS = 10_000;

/**
 * @param {Route} route
 * @returns {Counts}
 */
export function countsOf({ outcomes, origin_requests }) {
  return {
    requests: Object.values(outcomes).reduce((sum, value) => sum + value, 0),
    saved: outcomes.l1 + outcomes.l2 + outcomes.stale + outcomes.collapsed,
    composed: outcomes.composed,
    origin: origin_requests,
  };
}

export class Traffic {
  /** @type {Sample[]} */
  samples = [];
  /** @type {{ status: Status, at: number } | undefined} */
  #last;

  /**
   * Returns the rates since the last reading, or nothing if the two cannot be compared.
   * @param {Status} status
   * @param {number} at
   */
  record(status, at) {
    const last = this.#last;
    this.#last = { status, at };
    this.samples = this.samples.filter((sample) => at - sample.at <= KEPT_MS);
    if (!last || at <= last.at || at - last.at > LONGEST_STEP_MS) return undefined;
    const rates = ratesBetween(last.status, status, (at - last.at) / 1000);
    if (rates) this.samples.push({ ...rates, at, joined: this.samples.at(-1)?.at === last.at });
    return rates;
  }
}

/**
 * Route by route, because a reload adds and removes them.
 * @param {Status} before
 * @param {Status} after
 * @param {number} seconds
 */
function ratesBetween(before, after, seconds) {
  if (before.instance !== after.instance || before.uptime > after.uptime) return undefined;
  const earlier = new Map(before.routes.map((route) => [route.route, countsOf(route)]));
  const rates = { requests: 0, saved: 0, composed: 0, origin: 0 };
  // Routes of one name share their counters.
  for (const route of new Map(after.routes.map((route) => [route.route, route])).values()) {
    const now = countsOf(route);
    const then = earlier.get(route.route) ?? now;
    for (const name of /** @type {(keyof Counts)[]} */ (Object.keys(rates))) {
      if (now[name] < then[name]) return undefined;
      rates[name] += (now[name] - then[name]) / seconds;
    }
  }
  return rates;
}
