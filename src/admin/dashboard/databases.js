// Who follows each database, how far behind, and which tables purge most.

/** @import { Database, Status } from "./types.js" */

import { badge, byId, code, make, quiet, show } from "./dom.js";
import { count } from "./format.js";

/** @param {Status} status */
export function showDatabases({ databases }) {
  byId("databases-part", HTMLElement).hidden = databases.length === 0;
  show("databases", ...databases.map(item));
  show("tables", ...databases.flatMap((database) => rows(database, databases.length > 1)));
  byId("tables-part", HTMLElement).hidden = databases.every(({ tables }) => tables.length === 0);
}

/** @param {Database} database */
function item({ database, follower, follower_address, current, lag_ms }) {
  const note = follower ? `followed by ${follower_address ?? follower}` : "";
  const lag = `${count(lag_ms)} ms behind`;
  const health = current ? badge("good", lag) : badge("bad", follower ? lag : "nobody follows");
  return make("li", "", make("span", "", database, " ", quiet(note)), health);
}

/**
 * @param {Database} database
 * @param {boolean} namesDatabase
 */
function rows({ database, tables }, namesDatabase) {
  return tables.map(({ table, everything, any_tag, tags }) =>
    make(
      "tr",
      "",
      make("td", "", code(table), " ", quiet(namesDatabase ? database : "")),
      ...[everything, any_tag, tags].map((changes) => make("td", "number", count(changes))),
    ),
  );
}
