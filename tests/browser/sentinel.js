// A Redis primary with a replica and three Sentinels, on loopback.

/** @import { AddressInfo } from "node:net" */
/** @import { TestContext } from "node:test" */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";

/**
 * Returns herdgate's `[redis]` keys for it, and a function that kills the primary.
 * @param {TestContext} t
 */
export async function startSentinels(t) {
  const primary = await startRedis(t, "repl-diskless-sync-delay 0", "Ready to accept");
  await startRedis(t, `replicaof 127.0.0.1 ${primary.port}`, "Finished with success");
  const watch = `sentinel monitor cache 127.0.0.1 ${primary.port} 2
    sentinel down-after-milliseconds cache 1000
    sentinel failover-timeout cache 3000`;
  const sentinels = await Promise.all(
    [1, 2, 3].map(() => startRedis(t, watch, "+sentinel", ["--sentinel"])),
  );
  const urls = sentinels.map(({ port }) => `redis://127.0.0.1:${port}`);
  const config = `redis = { master_name = "cache", member_ttl = "3s", sentinels = ${JSON.stringify(urls)} }`;
  return { config, killPrimary: primary.kill };
}

/**
 * Resolves once its log has the text `ready`.
 * @param {TestContext} t
 * @param {string} settings
 * @param {string} ready
 * @param {string[]} flags
 */
async function startRedis(t, settings, ready, flags = []) {
  const [port, folder] = [await freePort(), await mkdtemp(path.join(tmpdir(), "redis-"))];
  const file = path.join(folder, "redis.conf");
  await writeFile(file, `port ${port}\nbind 127.0.0.1\ndir ${folder}\n${settings}\n`);
  const child = spawn("redis-server", [file, ...flags], { stdio: ["ignore", "pipe", "ignore"] });
  const closed = once(child, "close");
  const kill = () => (child.kill("SIGKILL"), closed);
  t.after(() => kill().then(() => rm(folder, { recursive: true })));
  let log = "";
  await new Promise((resolve, reject) => {
    child.stdout.on("data", (chunk) => (log += chunk).includes(ready) && resolve(undefined));
    closed.then(() => reject(new Error(`redis-server exited:\n${log}`)), reject);
  });
  return { port, kill };
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return port;
}
