//! The clients. Each keeps to one node, so that a stalled node holds up only its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::backend::{Backend, KEYS, MAX_DELAY_MS, path, prefix, tag};
use super::record::{ConfirmedWrite, Findings, Read, Record};
use crate::lab::{Lab, get, purge, request};

const READERS_PER_NODE: usize = 3;
const WRITERS_PER_NODE: usize = 2;

/// Races happen on the hot keys. The others are written so seldom that a lost purge stays visible.
const HOT_KEYS: usize = 3;

#[derive(Clone)]
pub struct Traffic {
    /// Each node's proxy and admin address.
    nodes: Arc<[(SocketAddr, SocketAddr)]>,
    backend: Backend,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
pub struct Clients {
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Clients {
    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
    }
}

impl Traffic {
    pub fn new(lab: &Lab, backend: Backend) -> Self {
        let nodes = lab.nodes.iter().map(|node| (node.proxy_address(), node.admin_address()));
        Self { nodes: nodes.collect(), backend, record: Arc::default() }
    }

    pub fn start(&self, rng: &mut Rng) -> Clients {
        let mut clients = Clients::default();
        for node in 0..self.nodes.len() {
            for client in 0..READERS_PER_NODE + WRITERS_PER_NODE {
                let (writes, stop) = (client < WRITERS_PER_NODE, clients.stop.clone());
                clients.tasks.spawn(self.clone().client(node, writes, rng.fork(), stop));
            }
        }
        clients
    }

    /// Reads every key at once, since what a fault leaves behind may not last.
    pub async fn sweep(&self, node: usize) {
        join_all((0..KEYS).map(|key| self.read(node, key))).await;
    }

    pub fn findings(&self, start: Instant) -> Findings {
        self.record.lock().check(start)
    }

    async fn client(self, node: usize, writes: bool, mut rng: Rng, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let keys = if rng.bool() { HOT_KEYS } else { KEYS };
            let key = rng.usize(..keys);
            if writes && rng.u8(..4) == 0 {
                self.overtake(node, key, &mut rng).await;
            } else if writes {
                self.write(node, key, &mut rng).await;
            } else {
                self.read(node, key).await;
            }
            // Paced, so that the run leaves room for the tests beside it.
            sleep(Duration::from_millis(rng.u64(..if writes { 60 } else { 15 }))).await;
        }
    }

    /// Makes a read miss, writes while its fetch is under way, and reads what that fetch left.
    async fn overtake(&self, node: usize, key: usize, rng: &mut Rng) {
        self.write(node, key, rng).await;
        tokio::join!(self.read(node, key), async {
            sleep(Duration::from_millis(rng.u64(..MAX_DELAY_MS / 2))).await;
            self.write(node, key, rng).await;
        });
        self.read(node, key).await;
    }

    async fn read(&self, node: usize, key: usize) {
        let begun = Instant::now();
        let response = get(&path(key)).send(self.nodes[node].0).await;
        let version = response.expect_status(200).text().parse().unwrap();
        let degraded = response.says("detail=degraded");
        let cache_status = response.header("Cache-Status").unwrap();
        self.record.lock().reads.push(Read { node, key, version, begun, degraded, cache_status });
    }

    async fn write(&self, node: usize, key: usize, rng: &mut Rng) {
        let confirmed_version = match rng.u8(..6) {
            0 => self.change_and_purge(node, key, json!({ "urls": [path(key)] })).await,
            1 => self.change_and_purge(node, key, json!({ "prefixes": [prefix(key)] })).await,
            2 => self.change_and_purge(node, key, json!({ "tags": [tag(key)] })).await,
            _ => self.put(node, key).await,
        };
        self.note_write(node, key, confirmed_version);
    }

    /// Not among the clients' choices, because during a fault it would hide a lost purge.
    pub async fn purge_all(&self, node: usize, key: usize) {
        let confirmed_version = self.change_and_purge(node, key, json!({ "all": true })).await;
        self.note_write(node, key, confirmed_version);
    }

    fn note_write(&self, node: usize, key: usize, confirmed_version: Option<u64>) {
        if let Some(version) = confirmed_version {
            let write = ConfirmedWrite { node, key, version, confirmed: Instant::now() };
            self.record.lock().writes.push(write);
        }
    }

    async fn put(&self, node: usize, key: usize) -> Option<u64> {
        let response = request("PUT", &path(key)).send(self.nodes[node].0).await;
        let version = response.expect_status(200).text().parse().unwrap();
        (!response.says("detail=purge-unconfirmed")).then_some(version)
    }

    async fn change_and_purge(&self, node: usize, key: usize, order: Value) -> Option<u64> {
        let version = self.backend.change(key);
        let response = purge(&order).send(self.nodes[node].1).await;
        assert!(matches!(response.status(), 200 | 202), "{response}");
        (response.status() == 200).then_some(version)
    }
}
