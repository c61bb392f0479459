//! Direct commits, writes through the proxy and racing readers on three instances, under one fault after
//! another. A read that does not say degraded has every confirmed write, and every commit of a second ago.
//!
//! `HERDGATE_TEST_SECONDS` makes the run longer, and `HERDGATE_TEST_SEED` repeats its faults.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Shop, catch_up};
use crate::history::record::{ConfirmedWrite, Read, Record};
use crate::lab::{Engine, Lab, Sql, get, request, setting};

on_each_engine!(no_read_is_old_whatever_fails);

const NODES: usize = 3;

/// Races happen on the first few. The others change so seldom that a lost purge stays visible.
const ALBUMS: usize = 60;
const HOT_ALBUMS: usize = 3;

/// Longer than a direct commit may take to show.
const A_SECOND: Duration = Duration::from_millis(1001);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillFollower,
    PauseFollower,
    RestartDatabase,
    RestartRedis,
}

#[derive(Clone)]
struct Traffic {
    /// A client holds its node's address for the length of a request, so that none is killed under it.
    nodes: Arc<[tokio::sync::RwLock<SocketAddr>]>,
    record: Arc<Mutex<Record>>,
    stop: CancellationToken,
}

async fn no_read_is_old_whatever_fails(engine: Engine) {
    let seed = setting("HERDGATE_TEST_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("HERDGATE_TEST_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let config = "redis = { timeout = '500ms', lease_ttl = '1500ms', confirm_timeout = '1s', member_ttl = '3s' }";
    let mut shop = Shop::open(engine, Lab::builder().nodes(NODES), config).await;
    let rows = Vec::from_iter((0..ALBUMS).map(|id| format!("({id}, '0', 0)"))).join(",");
    shop.database.sql(&format!("DELETE FROM albums; INSERT INTO albums VALUES {rows}"));
    catch_up(shop.lab.first()).await;

    let nodes = shop.lab.nodes.iter().map(|node| node.proxy_address().into()).collect();
    let traffic = Traffic { nodes, record: Arc::default(), stop: CancellationToken::new() };
    let mut clients = JoinSet::new();
    clients.spawn(traffic.clone().commit_directly(shop.database.session(), rng.fork()));
    for node in 0..NODES {
        clients.spawn(traffic.clone().write(node, rng.fork()));
        clients.spawn(traffic.clone().read(node, rng.fork()));
        clients.spawn(traffic.clone().read(node, rng.fork()));
    }

    let start = Instant::now();
    let length = Duration::from_secs(setting("HERDGATE_TEST_SECONDS").unwrap_or(1));
    let mut faults =
        [Fault::KillFollower, Fault::PauseFollower, Fault::RestartDatabase, Fault::RestartRedis];
    while start.elapsed() < length {
        rng.shuffle(&mut faults);
        for fault in faults {
            println!("{:.3?}: {fault:?}", start.elapsed());
            inflict(fault, &mut shop, &traffic, &mut rng).await;
            catch_up(shop.lab.first()).await;
            // The readers get time to find what the fault has left.
            sleep(A_SECOND).await;
        }
    }
    traffic.stop.cancel();
    clients.join_all().await;

    let findings = traffic.record.lock().check(start);
    println!("{findings}");
    assert!(findings.old_reads.is_empty(), "old reads with HERDGATE_TEST_SEED={seed}");
    assert!(findings.confirmed_writes >= 30 && findings.checked_reads >= 100);
}

async fn inflict(fault: Fault, shop: &mut Shop, traffic: &Traffic, rng: &mut Rng) {
    match fault {
        Fault::KillFollower => {
            let follower = shop.follower().await;
            let mut address = traffic.nodes[follower].write().await;
            shop.lab.nodes[follower].restart().await;
            *address = shop.lab.nodes[follower].proxy_address();
        }
        Fault::PauseFollower => {
            let follower = &shop.lab.nodes[shop.follower().await];
            follower.pause();
            // It may or may not lose its lock.
            sleep(Duration::from_millis(rng.u64(1100..2500))).await;
            follower.resume();
        }
        Fault::RestartDatabase => shop.database.restart().await,
        Fault::RestartRedis => shop.lab.redis_mut().restart().await,
    }
}

fn pick(rng: &mut Rng) -> usize {
    let albums = if rng.bool() { HOT_ALBUMS } else { ALBUMS };
    rng.usize(..albums)
}

/// An album's title is its version, which this prints.
fn next_version(album: usize) -> String {
    format!(
        "BEGIN; UPDATE albums SET plays = plays + 1 WHERE id = {album};
        UPDATE albums SET title = concat(plays) WHERE id = {album};
        SELECT title FROM albums WHERE id = {album}; COMMIT"
    )
}

impl Traffic {
    async fn commit_directly(self, session: Sql, mut rng: Rng) {
        while self.pause(&mut rng, 30).await {
            let key = pick(&mut rng);
            let session = session.clone();
            if let Some(version) =
                spawn_blocking(move || session.try_run(&next_version(key))).await.unwrap()
            {
                self.note_write(NODES, key, &version, Instant::now() + A_SECOND);
            }
        }
    }

    async fn write(self, node: usize, mut rng: Rng) {
        while self.pause(&mut rng, 60).await {
            let key = pick(&mut rng);
            let write = request("POST", "/sql/run").body(next_version(key));
            let response = write.send(*self.nodes[node].read().await).await;
            if response.status() == 200 && !response.says("detail=purge-unconfirmed") {
                self.note_write(node, key, &response.text(), Instant::now());
                self.read_once(rng.usize(..NODES), key).await;
            }
        }
    }

    async fn read(self, node: usize, mut rng: Rng) {
        while self.pause(&mut rng, 15).await {
            self.read_once(node, pick(&mut rng)).await;
        }
    }

    async fn read_once(&self, node: usize, key: usize) {
        let address = self.nodes[node].read().await;
        let begun = Instant::now();
        let response = get(&format!("/albums/{key}")).send(*address).await;
        if response.status() == 200 {
            let version = response.text().parse().unwrap();
            let degraded = response.says("detail=degraded");
            let cache_status = response.header("Cache-Status").unwrap();
            self.record.lock().reads.push(Read {
                node,
                key,
                version,
                begun,
                degraded,
                cache_status,
            });
        }
    }

    fn note_write(&self, node: usize, key: usize, version: &str, confirmed: Instant) {
        let version = version.parse().unwrap();
        self.record.lock().writes.push(ConfirmedWrite { node, key, version, confirmed });
    }

    /// Paced, so that the run leaves room for the tests beside it. False once the run is over.
    async fn pause(&self, rng: &mut Rng, longest_ms: u64) -> bool {
        sleep(Duration::from_millis(rng.u64(..longest_ms))).await;
        !self.stop.is_cancelled()
    }
}
