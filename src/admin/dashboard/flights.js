// The fetches under way, oldest first.

/** @import { Status } from "./types.js" */

import { code, make, quiet, show } from "./dom.js";
import { count, counted, duration } from "./format.js";

/** Few enough that the forms below do not move about. */
const SHOWN = 5;

/** @param {Status} status */
export function showFlights({ flights }) {
  const items = flights.oldest.slice(0, SHOWN).map(({ url, age_ms }) => {
    const age = age_ms < 1000 ? `${age_ms} ms` : duration(age_ms / 1000);
    const item = make("li", "", code(url), make("span", "quiet number", age));
    item.title = url;
    return item;
  });
  const more = flights.count - items.length;
  if (items.length === 0) items.push(make("li", "", quiet("None just now.")));
  else if (more > 0) items.push(make("li", "", quiet(`and ${count(more)} more`)));
  show("flights", ...items);
  show("flights-count", `${counted(flights.waiting, "request")} waiting`);
}
