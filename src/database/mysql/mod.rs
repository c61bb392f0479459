//! MySQL and MariaDB, by the binlog of rows.

mod catalog;
mod grants;
mod log;
mod login;
mod rows;

use std::collections::HashSet;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

use super::catalog::Catalog;
use super::collector::Commits;
use super::driver::{
    DatabaseError, Driver, Position, Result, in_time, refuse_any, those_that_apply,
};
use crate::clock::Moment;
use crate::config::values::DatabaseUrl;
use log::Binlog;

const INSPECT_EVERY: Duration = Duration::from_secs(2);

/// The server's own schemas. A hosted service writes its heartbeat there.
const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

pub struct MySql {
    connection: MySqlConnection,
    database: String,
    is_mariadb: bool,
    has_gtids: bool,
    inspected: Moment,
}

struct MySqlConnection(Conn);

impl Driver for MySql {
    type Log = Binlog;

    async fn connect(url: &DatabaseUrl) -> Result<Self> {
        let mut connection = login::connect(url).await?;
        let [version] = connection.row("SELECT VERSION()").await?;
        Ok(Self {
            connection,
            database: url.database.clone(),
            is_mariadb: version.contains("MariaDB"),
            has_gtids: false,
            inspected: Moment::default(),
        })
    }

    async fn inspect(&mut self) -> Result<Vec<String>> {
        self.inspected = Moment::now();
        let gtid_mode = if self.is_mariadb { "''" } else { "@@GLOBAL.gtid_mode" };
        let query = format!(
            "SELECT @@GLOBAL.log_bin, @@GLOBAL.read_only, @@GLOBAL.binlog_format, @@GLOBAL.binlog_row_image, {gtid_mode}"
        );
        let [has_log, is_read_only, format, image, gtid_mode] = self.connection.row(&query).await?;
        self.has_gtids = gtid_mode == "ON";
        let mut problems = vec![
            (
                has_log != "1",
                "the binlog is off; put log_bin and binlog_format = ROW under [mysqld] in my.cnf, and restart the server".into(),
            ),
            (
                !matches!(is_read_only.as_str(), "0" | "OFF"),
                "this server is read-only, so probably a replica; give the primary's address".into(),
            ),
        ];
        problems.extend(self.missing_rights().await?);
        refuse_any(problems)?;
        self.end_of_log().await?;

        let set = |setting| {
            if self.is_mariadb {
                format!("run: SET GLOBAL {setting}; and put that in my.cnf")
            } else {
                format!("run: SET PERSIST {setting};")
            }
        };
        Ok(those_that_apply([
            (
                format != "ROW",
                format!(
                    "binlog_format is {format}, so a change may purge everything; {}",
                    set("binlog_format = ROW")
                ),
            ),
            (
                image != "FULL",
                format!(
                    "binlog_row_image is {image}, so changes purge more than their rules say; {}",
                    set("binlog_row_image = FULL")
                ),
            ),
        ]))
    }

    async fn catalog(&mut self) -> Result<Catalog> {
        catalog::read(&mut self.connection, &self.database).await
    }

    async fn open_log(&mut self, url: &DatabaseUrl) -> Result<(Binlog, Position)> {
        let mut connection = login::connect(url).await?;
        let query = "SELECT CONCAT(@@server_id, ' ', @@hostname, ' ', @@port)";
        let is_same = connection.row::<1>(query).await? == self.connection.row(query).await?;
        let mend =
            "the address leads to more than one server; give the primary's own, without a proxy";
        refuse_any([(!is_same, mend.into())])?;
        let (file, start) =
            if self.is_mariadb { self.last_visible().await? } else { self.end_of_log().await? };
        Ok((Binlog::open(connection, &file, start).await?, start))
    }

    async fn mark(&mut self, reached: Position) -> Result<Position> {
        let (_, end) = self.end_of_log().await?;
        if end < reached {
            return Err(DatabaseError::unavailable("the binlog has been reset"));
        }
        Ok(end)
    }

    async fn unfinished(&mut self, commits: &Commits) -> Result<HashSet<String>> {
        if self.is_mariadb {
            let (_, visible) = self.last_visible().await?;
            let is_hidden = visible < commits.last;
            return Ok(if is_hidden { ["the last commit".into()].into() } else { HashSet::new() });
        }
        // MySQL names no such place, but it lists who is between the log and the end of a commit.
        if self.has_gtids {
            let [owned] = self.connection.row("SELECT @@GLOBAL.gtid_owned").await?;
            return Ok(owned
                .split([':', ','])
                .filter(|part| part.contains('#'))
                .map(String::from)
                .collect());
        }
        let sessions = self.connection.rows("SHOW PROCESSLIST").await?;
        let committing = sessions.into_iter().filter(|[.., state]: &[String; 7]| {
            let state = state.to_ascii_lowercase();
            ["commit", "semi-sync"].iter().any(|word| state.contains(word))
        });
        Ok(committing.map(|[id, ..]| id).collect())
    }

    /// The binlog shows DDL for what it is.
    async fn has_schema_changed(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// After a failover these connections may stay open, to what is now a replica.
    async fn tend(&mut self, _: Position) -> Result<bool> {
        if self.inspected + INSPECT_EVERY <= Moment::now() {
            self.inspect().await?;
        }
        Ok(false)
    }
}

impl MySql {
    async fn missing_rights(&mut self) -> Result<Vec<(bool, String)>> {
        let [account] = self.connection.row("SELECT CURRENT_USER()").await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let grants = self.connection.rows("SHOW GRANTS").await?;
        let lacks = |rights: &[&str], on: &str| {
            let database = (on != "*.*").then_some(self.database.as_str());
            let gives = |[line]: &[String; 1]| grants::gives(line, rights, database);
            let mend = format!(
                "a right is missing; run: GRANT {} ON {on} TO '{user}'@'{host}';",
                rights[0]
            );
            (!grants.iter().any(gives), mend)
        };
        let mut missing = vec![
            lacks(&["REPLICATION SLAVE", "REPLICATION REPLICA"], "*.*"),
            lacks(&["REPLICATION CLIENT", "BINLOG MONITOR"], "*.*"),
            // It shows the columns and the foreign keys, and no row. SELECT would hide the keys in MariaDB.
            lacks(&["REFERENCES"], &format!("`{}`.*", self.database)),
        ];
        if !self.is_mariadb && !self.has_gtids {
            missing.push(lacks(&["PROCESS"], "*.*"));
        }
        Ok(missing)
    }

    async fn end_of_log(&mut self) -> Result<(String, Position)> {
        let is_renamed = !self.is_mariadb && self.connection.0.server_version() >= (8, 2, 0);
        let query = if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        let [file, offset, only, left_out] = self.connection.row(query).await?;
        let lists_ours = |list: &str| list.split(',').any(|name| name == self.database);
        let is_filtered = lists_ours(&left_out) || (!only.is_empty() && !lists_ours(&only));
        let mend = "the binlog leaves this database out; change binlog_do_db or binlog_ignore_db in my.cnf, and restart the server";
        refuse_any([(is_filtered, mend.into())])?;
        place(file, &offset)
    }

    /// In MariaDB, the end of the last commit that readers see.
    async fn last_visible(&mut self) -> Result<(String, Position)> {
        let mut status =
            self.connection.rows::<2>("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'").await?;
        status.sort();
        let Ok([[_, file], [_, offset]]) = <[_; 2]>::try_from(status) else {
            return Err(DatabaseError::unexpected("status"));
        };
        place(file, &offset)
    }
}

impl MySqlConnection {
    /// The first `N` cells of each row. NULL is the empty text.
    async fn rows<const N: usize>(&mut self, query: &str) -> Result<Vec<[String; N]>> {
        let rows: Vec<Row> = in_time(async { Ok(self.0.query(query).await?) }).await?;
        let text = |row: &Row, index| match row.as_ref(index) {
            Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
            _ => String::new(),
        };
        Ok(rows.iter().map(|row| std::array::from_fn(|index| text(row, index))).collect())
    }

    async fn row<const N: usize>(&mut self, query: &str) -> Result<[String; N]> {
        self.rows(query).await?.pop().ok_or(DatabaseError::unexpected("empty answer"))
    }
}

fn place(file: String, offset: &str) -> Result<(String, Position)> {
    let position = offset.parse().ok().and_then(|offset| position_in(&file, offset));
    Ok((file, position.ok_or(DatabaseError::unexpected("position"))?))
}

/// The file's number, and then the offset in it. Events have only 32 bits for that.
fn position_in(file: &str, offset: u64) -> Option<Position> {
    let number: u32 = file.rsplit_once('.')?.1.parse().ok()?;
    Some(Position(u64::from(number) << 32 | offset.min(u32::MAX.into())))
}
