//! The stream of binlog events.

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::StreamExt;
use mysql_async::binlog::events::{Event, EventData};
use mysql_async::{BinlogStream, BinlogStreamRequest};
use tokio::task::coop::consume_budget;

use super::{MySqlConnection, position_in, rows};
use crate::database::collector::{Collector, SharedCollector};
use crate::database::driver::{
    DatabaseError, LONGEST_SILENCE, Log, Position, Result, in_time, within,
};

/// Event types that mysql_common does not know: MySQL's second kind of heartbeat, and MariaDB's own.
const HEARTBEAT_V2: u8 = 41;
const ANNOTATE_ROWS: u8 = 160;
const CHECKPOINT: u8 = 161;
const MARIADB_GTID: u8 = 162;
const GTID_LIST: u8 = 163;
const START_ENCRYPTION: u8 = 164;
const COMPRESSED_ROWS: RangeInclusive<u8> = 166..=171;

pub struct Binlog {
    stream: BinlogStream,
    /// The end of the last event that has one.
    position: Position,
    /// Until the first description has come, an event's checksum passes for part of it.
    knows_format: bool,
}

/// What a statement in the log does.
#[derive(Debug, PartialEq)]
enum Statement {
    WithinTransaction,
    EndOfTransaction,
    /// It changes rows that the log does not have.
    Write,
    Other,
}

impl Binlog {
    pub(super) async fn open(
        mut connection: MySqlConnection,
        file: &str,
        start: Position,
    ) -> Result<Self> {
        // Nanoseconds. The capability makes MariaDB send its own events, and not stand-ins.
        let settings =
            "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000,
            @mariadb_slave_capability = 4";
        connection.rows::<0>(settings).await?;
        // The server drops another replica with the same id. People choose small ones.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..))
            .with_filename(file.as_bytes())
            .with_pos(u64::from(start.0 as u32));
        let stream = in_time(async { Ok(connection.0.get_binlog_stream(request).await?) }).await?;
        Ok(Self { stream, position: start, knows_format: false })
    }

    fn take_in(&mut self, event: &Event, collector: &mut Collector) {
        let header = event.header();
        let data = event.read_data();
        if let Ok(Some(EventData::RotateEvent(next))) = &data {
            if self.knows_format
                && let Some(start) = position_in(&next.name(), next.position())
            {
                self.position = self.position.max(start);
                collector.advance(self.position);
            }
            return;
        }
        if matches!(data, Ok(Some(EventData::HeartbeatEvent)))
            || header.event_type_raw() == HEARTBEAT_V2
        {
            return;
        }
        // Some events say zero.
        self.position =
            self.position.max(Position(self.position.0 >> 32 << 32 | u64::from(header.log_pos())));
        let end = self.position;

        match data {
            Ok(Some(EventData::RowsEvent(event))) => match self.stream.get_tme(event.table_id()) {
                Some(map) => rows::add(&event, map, collector),
                None => collector.add_statement(),
            },
            Ok(Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_))) => collector.commit(end, None),
            Ok(Some(EventData::QueryEvent(query))) => {
                match Statement::of(&query.query()) {
                    Statement::WithinTransaction => return,
                    Statement::EndOfTransaction => {}
                    Statement::Write => collector.add_statement(),
                    Statement::Other => collector.add_possible_ddl(),
                }
                collector.commit(end, None);
            }
            Ok(Some(EventData::FormatDescriptionEvent(_))) => {
                self.knows_format = true;
                collector.advance(end);
            }
            Ok(Some(EventData::PreviousGtidsEvent(_) | EventData::StopEvent)) => collector.advance(end),
            Ok(Some(
                EventData::TableMapEvent(_)
                | EventData::GtidEvent(_)
                | EventData::AnonymousGtidEvent(_)
                | EventData::RowsQueryEvent(_)
                | EventData::IntvarEvent(_)
                | EventData::RandEvent(_)
                | EventData::UserVarEvent(_)
                | EventData::IgnorableEvent(_)
                | EventData::TransactionContextEvent(_)
                | EventData::ViewChangeEvent(_)
                // The stream goes on to give what it holds.
                | EventData::TransactionPayloadEvent(_),
            )) => {}
            _ => match header.event_type_raw() {
                CHECKPOINT | GTID_LIST | START_ENCRYPTION => collector.advance(end),
                ANNOTATE_ROWS | MARIADB_GTID => {}
                kind if COMPRESSED_ROWS.contains(&kind) => collector.add_statement(),
                // It could be anything, such as a compressed statement.
                _ => {
                    collector.add_possible_ddl();
                    collector.commit(end, None);
                }
            },
        }
    }
}

impl Log for Binlog {
    async fn read(mut self, collector: Arc<SharedCollector>) -> Result<Infallible> {
        loop {
            let next = async { Ok(self.stream.next().await.transpose()?) };
            let Some(event) = within(LONGEST_SILENCE, next).await? else {
                return Err(DatabaseError::unavailable("the database has ended its log"));
            };
            collector.change(|collector| self.take_in(&event, collector));
            consume_budget().await;
        }
    }
}

impl Statement {
    fn of(mut sql: &str) -> Self {
        // The server runs what a comment such as `/*!50003 … */` holds.
        while let Some(comment) = sql.trim_start().strip_prefix("/*")
            && !comment.starts_with(['!', 'M'])
            && let Some((_, rest)) = comment.split_once("*/")
        {
            sql = rest;
        }
        let mut words = sql.split_ascii_whitespace().map(str::to_ascii_uppercase);
        match (words.next().unwrap_or_default().as_str(), words.next().as_deref()) {
            ("BEGIN", None)
            | ("SAVEPOINT", _)
            | ("ROLLBACK", Some("TO"))
            | ("XA", Some("START" | "END")) => Self::WithinTransaction,
            ("COMMIT" | "ROLLBACK", None) | ("XA", Some("ROLLBACK")) => Self::EndOfTransaction,
            // An XA transaction's rows came when it was prepared, and only now become visible.
            ("INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "TRUNCATE", _)
            | ("XA", Some("COMMIT")) => Self::Write,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Statement;

    #[test]
    fn a_leading_comment_is_passed_over_unless_the_server_runs_it() {
        assert_eq!(Statement::of(" /* app */ /*b*/update t SET a = 1"), Statement::Write);
        assert_eq!(Statement::of("/*!50003 CREATE TRIGGER t */ INSERT"), Statement::Other);
    }
}
