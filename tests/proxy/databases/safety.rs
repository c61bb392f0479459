//! Following does the database no harm, and no transaction does the follower any.

use super::{SHOP, Shop, catch_up};
use crate::lab::{Database, Engine, Lab, until};

#[cfg(target_os = "linux")]
on_each_engine!(a_huge_transaction_takes_little_memory);

#[cfg(target_os = "linux")]
async fn a_huge_transaction_takes_little_memory(engine: Engine) {
    let config = "databases.main.invalidates.numbers = ['other:{row.n}']";
    let shop = Shop::open(engine, Lab::builder(), config).await;
    shop.database.sql("CREATE TABLE numbers (n int, filler text)");
    let urls = ["/albums/1", "/other/-1"];
    shop.warm(&urls).await;
    let before = shop.lab.first().peak_memory();

    let digits =
        Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} AS d"))).join(" UNION ");
    let sql = format!(
        "INSERT INTO numbers WITH digits AS ({digits})
        SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d, repeat('x', 400)
        FROM digits a, digits b, digits c, digits e, digits f"
    );
    assert_eq!(shop.purged_by(&sql, &urls).await, ["/other/-1"]);
    // The rows have 40 MB.
    let grown = shop.lab.first().peak_memory() - before;
    assert!(grown < 20 << 20, "it grew by {grown} bytes");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgres_keeps_nothing_for_us_and_never_waits_for_us() {
    let mut shop = Shop::open(Engine::Postgres, Lab::builder().nodes(2), "").await;
    let node = shop.lab.first();
    catch_up(node).await;
    let slots = "SELECT count(*) FROM pg_replication_slots";
    assert_eq!(shop.database.sql(slots), "1");
    assert_eq!(shop.database.sql("SELECT count(*) FROM pg_publication"), "0");

    // Another database's log is acknowledged too.
    shop.database.sql("\\connect postgres\nCREATE TABLE elsewhere AS SELECT 1;\n\\connect shop");
    let end = shop.database.sql("SELECT pg_current_wal_insert_lsn()");
    let acknowledged = format!("{slots} WHERE temporary AND confirmed_flush_lsn >= '{end}'");
    until("the log to be acknowledged", async || shop.database.sql(&acknowledged) == "1").await;

    shop.database.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
    node.until_warned("would make herdgate a synchronous standby").await;
    until("the slot to go", async || shop.database.sql(slots) == "0").await;
    shop.database.sql("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
    catch_up(node).await;

    shop.lab.nodes.clear();
    until("the slot to go", async || shop.database.sql(slots) == "0").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_forgotten_transaction_neither_fills_the_disk_nor_uses_up_the_slots() {
    let settings = ["max_wal_size=32MB", "min_wal_size=32MB"];
    let database = Database::start_with(Engine::Postgres, &settings, None).await;
    database.sql(SHOP);
    let mut shop = Shop::on(database, Lab::builder(), "").await;
    catch_up(shop.lab.first()).await;
    let forgotten = shop.database.session();
    forgotten.run("BEGIN; INSERT INTO sessions VALUES ('b')");
    for _ in 0..10 {
        shop.database.sql("SELECT txid_current(); SELECT pg_switch_wal()");
    }
    shop.lab.first().until_warned("keep too much of the log").await;
    shop.lab.first().until_warned("waits for open transactions").await;

    // The first wait ends, and the next begins.
    let waits =
        "SELECT min(query_start)::text FROM pg_stat_activity WHERE backend_type = 'walsender'";
    let first = shop.database.sql(waits);
    until("another try", async || shop.database.sql(waits) != first).await;
    assert!(!shop.lab.first().log().contains("lock timeout"));

    // The server does not notice that the client of a waiting slot has gone.
    shop.lab.nodes.clear();
    let slots = "SELECT count(*) FROM pg_replication_slots";
    until("the slot to go", async || shop.database.sql(slots) == "0").await;
}
