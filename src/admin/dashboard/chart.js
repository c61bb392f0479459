// Requests against origin calls, on one scale.

/** @import { Sample } from "./traffic.js" */

import { byId, make, show } from "./dom.js";
import { count, duration } from "./format.js";

/** The chart's `viewBox`. */
const [WIDTH, HEIGHT] = [1000, 100];
const SHORTEST_SPAN_MS = 60_000;

/**
 * @param {Sample[]} samples
 * @param {number} now
 */
export function showChart(samples, now) {
  const span = Math.max(SHORTEST_SPAN_MS, now - (samples[0]?.at ?? now));
  const peak = Math.max(0, ...samples.flatMap(({ requests, origin }) => [requests, origin]));
  const top = roundUp(peak);
  for (const series of /** @type {const} */ (["requests", "origin"])) {
    let [line, area] = ["", ""];
    for (const run of unbrokenRuns(samples)) {
      const xs = run.map(({ at }) => (WIDTH * (1 - (now - at) / span)).toFixed(1));
      const ys = run.map((sample) => (HEIGHT * (1 - sample[series] / top)).toFixed(1));
      const path = `M${xs.map((x, index) => `${x} ${ys[index]}`).join("L")}`;
      line += path;
      area += `${path}V${HEIGHT}H${xs[0]}Z`;
    }
    byId(`${series}-line`, SVGPathElement).setAttribute("d", line);
    byId(`${series}-area`, SVGPathElement).setAttribute("d", area);
  }
  const length = duration(Math.round(span / 1000));
  show("chart-scale", ...[top, top / 2, 0].map((value) => make("span", "", count(value))));
  show("chart-start", `${length} ago`);
  byId("chart", SVGElement).ariaLabel =
    `Requests and origin calls over the last ${length}. The peak is ${count(peak)} a second.`;
}

/** @param {Sample[]} samples */
function unbrokenRuns(samples) {
  /** @type {Sample[][]} */
  const runs = [];
  for (const sample of samples) {
    const run = runs.at(-1);
    if (run && sample.joined) run.push(sample);
    else runs.push([sample]);
  }
  return runs;
}

/**
 * To a number whose half is also round.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
