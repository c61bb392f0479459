//! The replication stream of a temporary slot.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend::{self, CopyData};
use tokio::task::coop::consume_budget;
use tokio::time::{MissedTickBehavior, interval};

use super::connection::{Incoming, PostgresConnection};
use super::decode::{self, Line};
use super::login::{self, Purpose};
use super::{parse_lsn, spell_lsn};
use crate::clock::Moment;
use crate::config::values::DatabaseUrl;
use crate::database::collector::{Collector, SharedCollector};
use crate::database::driver::{DatabaseError, LONGEST_SILENCE, Log, Position, Result, in_time};
use crate::database::row::RowChange;

const ACKNOWLEDGE_EVERY: Duration = Duration::from_millis(250);

const FIRST_SLOT_WAIT: Duration = Duration::from_secs(4);
const LONGEST_SLOT_WAIT: Duration = Duration::from_secs(1024);

pub struct PostgresLog {
    connection: PostgresConnection,
    acknowledged: Arc<AtomicU64>,
    /// The open transaction has had a row or a message.
    has_content: bool,
}

impl PostgresLog {
    pub async fn open(
        url: &DatabaseUrl,
        slot: &str,
        acknowledged: Arc<AtomicU64>,
    ) -> Result<(Self, Position)> {
        let (mut connection, start) = create_slot(url, slot).await?;
        let begin = format!("START_REPLICATION SLOT {slot} LOGICAL {}", spell_lsn(start));
        connection.send(|out| frontend::query(&begin, out)).await?;
        while !matches!(in_time(connection.receive()).await?, Incoming::CopyBoth) {}
        Ok((Self { connection, acknowledged, has_content: false }, start))
    }

    /// A standby status update. It asks for a reply, which says how far the server has read.
    async fn acknowledge(&mut self) -> Result<()> {
        let position = self.acknowledged.load(Ordering::Relaxed);
        let mut update = vec![b'r'];
        // Written, flushed, applied, and a clock that is only shown.
        for field in [position, position, position, 0] {
            update.put_u64(field);
        }
        update.put_u8(1);
        let encode = |out: &mut _| CopyData::new(&update[..]).map(|message| message.write(out));
        in_time(self.connection.send(encode)).await
    }

    fn take_in(&mut self, mut data: Bytes, is_cut: bool, collector: &mut Collector) -> Option<()> {
        let kind = data.try_get_u8().ok()?;
        // For a commit this is its end, and for a keepalive the end of what has been decoded.
        let position = Position(data.try_get_u64().ok()?);
        if kind == b'k' {
            collector.advance(position);
            return Some(());
        }
        // The end of the log and the server's clock come first.
        match decode::line(data.get(16..)?) {
            Line::Begin => self.has_content = false,
            Line::Commit { id } => {
                if !self.has_content {
                    collector.add_possible_ddl();
                }
                collector.commit(position, Some(id));
            }
            Line::Message => self.has_content = true,
            Line::Row { table, action, cells } => {
                self.has_content = true;
                let rules = collector.table(&table);
                let is_wanted = !is_cut && collector.needs_values(&rules);
                let change =
                    if is_wanted { decode::change(action, cells, &rules.table) } else { None };
                if !rules.table.is_in_catalog() || (is_wanted && change.is_none()) {
                    collector.add_possible_ddl();
                }
                collector.add_row(&rules, &change.unwrap_or(RowChange::unknown(action)));
            }
            Line::Other => collector.add_statement(),
        }
        Some(())
    }
}

/// A new slot waits for open transactions, and meanwhile does not notice that its client has gone.
/// So the wait has a limit. That doubles, or long jobs that overlap would never let it through.
async fn create_slot(url: &DatabaseUrl, slot: &str) -> Result<(PostgresConnection, Position)> {
    let create =
        format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL test_decoding NOEXPORT_SNAPSHOT");
    let mut limit = FIRST_SLOT_WAIT;
    loop {
        let mut connection = login::connect(url, Purpose::Log).await?;
        connection.rows::<0>(&format!("SET lock_timeout = {}", limit.as_millis())).await?;
        let began = Moment::now();
        match connection.slow_rows(&create).await {
            Ok(mut rows) => {
                let [_name, start, _snapshot, _plugin] =
                    rows.pop().ok_or(DatabaseError::unexpected("empty answer"))?;
                return Ok((connection, parse_lsn(&start)?));
            }
            Err(_) if Moment::now().since(began) >= limit => {
                limit = (limit * 2).min(LONGEST_SLOT_WAIT)
            }
            Err(error) => return Err(error),
        }
    }
}

impl Log for PostgresLog {
    async fn read(mut self, collector: Arc<SharedCollector>) -> Result<Infallible> {
        let mut ticks = interval(ACKNOWLEDGE_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heard = Moment::now();
        loop {
            let incoming = tokio::select! {
                biased;
                _ = ticks.tick() => {
                    if Moment::now().since(heard) > LONGEST_SILENCE {
                        return Err(DatabaseError::unavailable("the log has fallen silent"));
                    }
                    self.acknowledge().await?;
                    continue;
                }
                incoming = self.connection.receive() => incoming?,
            };
            heard = Moment::now();
            match incoming {
                Incoming::CopyData { data, is_cut } => collector
                    .change(|collector| self.take_in(data, is_cut, collector))
                    .ok_or(DatabaseError::unexpected("message in its log"))?,
                Incoming::Message(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => {}
                _ => return Err(DatabaseError::unavailable("the database has ended its log")),
            }
            consume_budget().await;
        }
    }
}
