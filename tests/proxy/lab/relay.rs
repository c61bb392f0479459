//! One node's link to Redis, with the faults a network can have.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::{ports, resp};

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Delay(Duration),
    DelayLarge(Duration),
    Cut,
    BlackHole,
    DropMessages,
    HoldLog,
}

#[derive(Clone)]
pub struct Relay {
    address: SocketAddr,
    target: watch::Sender<SocketAddr>,
    fault: watch::Sender<Fault>,
    dropped_messages: Arc<AtomicUsize>,
}

/// Only the script of an exchange is told what the channels are called.
fn is_exchange(frame: &[u8]) -> bool {
    memchr::memmem::find(frame, b":v1:to:\r\n").is_some()
}

impl Relay {
    pub fn to(redis: SocketAddr) -> Self {
        let listener = ports::listen();
        let relay = Self {
            address: listener.local_addr().unwrap(),
            target: watch::Sender::new(redis),
            fault: watch::Sender::default(),
            dropped_messages: Arc::default(),
        };
        let acceptor = relay.clone();
        tokio::spawn(async move {
            loop {
                let (node, _) = listener.accept().await.unwrap();
                tokio::spawn(acceptor.clone().carry(node, *acceptor.target.borrow()));
            }
        });
        relay
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// As a change of DNS does: open connections stay where they are.
    pub fn lead_to(&self, redis: SocketAddr) {
        self.target.send_replace(redis);
    }

    /// Adds latency to each round trip, half in each direction.
    pub fn delay(&self, round_trip: Duration) {
        self.fault.send_replace(Fault::Delay(round_trip / 2));
    }

    /// As a narrow link does to bodies.
    pub fn delay_large_frames(&self, delay: Duration) {
        self.fault.send_replace(Fault::DelayLarge(delay));
    }

    /// Closes every connection, and new ones as they come.
    pub fn cut(&self) {
        self.fault.send_replace(Fault::Cut);
    }

    /// Keeps connections open and forwards nothing. As with TCP, the bytes arrive once it is restored.
    pub fn black_hole(&self) {
        self.fault.send_replace(Fault::BlackHole);
    }

    /// Loses published messages, and nothing else.
    pub fn drop_messages(&self) {
        self.fault.send_replace(Fault::DropMessages);
    }

    /// Holds back the exchanges with the purge log, and nothing else.
    pub fn hold_the_log(&self) {
        self.fault.send_replace(Fault::HoldLog);
    }

    pub fn restore(&self) {
        self.fault.send_replace(Fault::None);
    }

    pub fn dropped_messages(&self) -> usize {
        self.dropped_messages.load(Ordering::Relaxed)
    }

    async fn carry(self, mut node: TcpStream, redis: SocketAddr) -> io::Result<()> {
        let mut redis = TcpStream::connect(redis).await?;
        node.set_nodelay(true)?;
        redis.set_nodelay(true)?;
        let (from_node, to_node) = node.split();
        let (from_redis, to_redis) = redis.split();
        tokio::select! {
            biased;
            () = self.until_fault(|fault| *fault == Fault::Cut) => Ok(()),
            result = self.forward(from_node, to_redis) => result,
            result = self.forward(from_redis, to_node) => result,
        }
    }

    /// Reading runs ahead of writing, so that a delay costs latency and not throughput.
    async fn forward(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let (sender, mut in_transit) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = BytesMut::new();
            while from.read_buf(&mut buffer).await? > 0 {
                while let Some(length) = resp::frame_length(&buffer) {
                    sender.send((Instant::now(), buffer.split_to(length))).unwrap();
                }
            }
            Ok(())
        };
        let write = async {
            while let Some((sent, frame)) = in_transit.recv().await {
                self.until_fault(|fault| *fault != Fault::BlackHole).await;
                let fault = *self.fault.borrow();
                match fault {
                    Fault::Delay(delay) => sleep_until(sent + delay).await,
                    Fault::DelayLarge(delay) if frame.len() > 100_000 => {
                        sleep_until(sent + delay).await
                    }
                    Fault::DropMessages if resp::is_published_message(&frame) => {
                        self.dropped_messages.fetch_add(1, Ordering::Relaxed);
                        continue;
                    }
                    Fault::HoldLog if is_exchange(&frame) => {
                        self.until_fault(|fault| *fault != Fault::HoldLog).await
                    }
                    _ => {}
                }
                to.write_all(&frame).await?;
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn until_fault(&self, condition: impl FnMut(&Fault) -> bool) {
        self.fault.subscribe().wait_for(condition).await.unwrap();
    }
}
