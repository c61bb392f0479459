//! What each kind of change purges.

use super::Shop;
use crate::lab::{Database, Engine, Lab, ok, real_mysql};

on_each_engine!(
    a_change_purges_its_tags_and_the_unknown_purges_widely,
    rules_go_by_the_columns_that_have_changed,
    values_are_spelled_as_urls_spell_them,
    a_new_row_gets_past_a_filter,
);

const URLS: [&str; 7] =
    ["/albums/1", "/albums/2", "/tracks/7", "/tracks/8", "/listing/1", "/listing/3", "/other/1"];

const NOTHING: [&str; 0] = [];

async fn a_change_purges_its_tags_and_the_unknown_purges_widely(engine: Engine) {
    let shop = Shop::open(engine, Lab::builder().nodes(2), "").await;
    let purged = async |sql| shop.purged_by(sql, &URLS).await;
    let is_postgres = engine == Engine::Postgres;

    assert_eq!(purged("UPDATE albums SET title = 'uno' WHERE id = 1").await, ["/albums/1"]);
    shop.lab.expect_everywhere("/albums/1", "uno").await;
    assert_eq!(purged("INSERT INTO tracks VALUES (9, 1, 'nine')").await, ["/listing/1"]);
    assert_eq!(purged("UPDATE sessions SET token = 'b'").await, NOTHING);
    assert_eq!(purged("BEGIN; UPDATE settings SET value = 9; ROLLBACK").await, NOTHING);
    assert_eq!(purged("CREATE TEMPORARY TABLE scratch (n int)").await, NOTHING);

    // By default PostgreSQL does not say which album the track was in.
    let listings = if is_postgres { &URLS[4..6] } else { &URLS[5..6] };
    let expected = [&["/tracks/7"], listings].concat();
    assert_eq!(purged("UPDATE tracks SET album = 2 WHERE id = 7").await, expected);

    // MySQL does not say which tracks a cascade has deleted.
    let tracks = if is_postgres { &URLS[2..3] } else { &URLS[2..4] };
    let expected = [&["/albums/2"], tracks, &URLS[4..6]].concat();
    assert_eq!(purged("DELETE FROM albums WHERE id = 2").await, expected);

    for sql in
        ["UPDATE settings SET value = 1", "TRUNCATE sessions", "ALTER TABLE albums ADD year int"]
    {
        assert_eq!(purged(sql).await, URLS, "{sql}");
    }
    // The new column is known from then on.
    assert_eq!(purged("UPDATE albums SET year = 1959 WHERE id = 1").await, ["/albums/1"]);

    let many: Vec<_> = (1000..4000).map(|id| format!("({id})")).collect();
    let many = format!("INSERT INTO albums (id) VALUES {}", many.join(","));
    assert_eq!(purged(&many).await, ["/albums/1", "/albums/2"]);

    let status = shop.lab.nodes[shop.follower().await].status().await;
    let tables = status["databases"][0]["tables"].as_array().unwrap();
    let settings = tables.iter().find(|table| table["table"] == "settings").unwrap();
    assert_eq!(settings["everything"], 1);
    assert!(tables.iter().all(|table| table["table"] != "sessions"));
}

async fn rules_go_by_the_columns_that_have_changed(engine: Engine) {
    let config = "[databases.main.invalidates]
        albums = ['albums:{row.id}', 'other:1']
        'Albums TITLE' = ['albums:{row.id}']
        'settings value' = []";
    let shop = Shop::open(engine, Lab::builder().without_redis(), config).await;
    let purged = async |sql| shop.purged_by(sql, &URLS).await;
    let whole_row = ["/albums/1", "/other/1"];

    if engine == Engine::Postgres {
        assert_eq!(purged("UPDATE albums SET plays = 9 WHERE id = 1").await, ["/albums/1"]);
        shop.lab.first().until_warned("ALTER TABLE public.albums REPLICA IDENTITY FULL;").await;
        shop.database.sql(
            "ALTER TABLE albums REPLICA IDENTITY FULL; ALTER TABLE tracks REPLICA IDENTITY FULL",
        );
    }
    assert_eq!(purged("UPDATE albums SET plays = 1").await, NOTHING);
    assert_eq!(
        purged("UPDATE albums SET plays = 2, title = NULL WHERE id = 1").await,
        ["/albums/1"]
    );
    assert_eq!(
        purged("UPDATE tracks SET album = NULL WHERE id = 7").await,
        ["/tracks/7", "/listing/3"]
    );
    assert_eq!(
        purged("UPDATE tracks SET album = 1 WHERE id = 7").await,
        ["/tracks/7", "/listing/1"]
    );
    assert_eq!(purged("UPDATE settings SET value = 1").await, NOTHING);
    assert_eq!(purged("INSERT INTO settings VALUES (2)").await, URLS);

    let moved = purged("UPDATE albums SET id = 4 WHERE id = 1").await;
    assert!(whole_row.iter().chain(&URLS[2..5]).all(|url| moved.contains(url)), "{moved:?}");
    assert!(!moved.contains(&"/albums/2"));
}

async fn values_are_spelled_as_urls_spell_them(engine: Engine) {
    let (setup, unsigned, small, state) = match engine {
        Engine::Postgres => {
            ("CREATE TYPE state AS ENUM ('new', 'done');", "bigint", "int", "state")
        }
        Engine::MySql => ("", "int unsigned", "mediumint", "enum('new', 'done')"),
    };
    let database = Database::start(engine).await;
    database.sql(&format!(
        "{setup} CREATE TABLE things (big {unsigned}, small {small}, price numeric(6, 2), name varchar(20),
            code char(5), is_open boolean, day date, state {state}, made timestamp NULL)"
    ));
    let columns = ["big", "small", "price", "name", "code", "is_open", "day", "state", "made"];
    let tags = columns.map(|column| format!("{column}:{{row.{column}}}"));
    let config = format!("databases.main.invalidates.things = {tags:?}");
    let shop = Shop::on(database, Lab::builder(), &config).await;

    let named = [
        "/big/4000000000",
        "/small/-5",
        "/price/7.5",
        "/name/O'Br%C3%AFen",
        "/code/ab",
        "/is_open/true",
        "/is_open/1",
        "/day/2024-02-29",
        "/state/done",
        "/made/any",
    ];
    let others = [
        "/big/1",
        "/small/5",
        "/price/7",
        "/name/O",
        "/code/a",
        "/is_open/0",
        "/day/x",
        "/state/new",
    ];
    let insert = "INSERT INTO things VALUES (4000000000, -5, 7.5, 'O''Brïen', 'ab', true, '2024-02-29', 'done', now())";
    assert_eq!(shop.purged_by(insert, &[&named[..], &others].concat()).await, named);
    shop.lab.first().until_warned("`things.made` has no one spelling").await;
    shop.purged_by("INSERT INTO things (name) VALUES ('Zebedee')", &[]).await;
    assert!(!shop.lab.redis().contains("Zebedee").await);
    assert!(!shop.lab.first().log().contains("Zebedee"));
}

async fn a_new_row_gets_past_a_filter(engine: Engine) {
    let config =
        "filters.albums = { source = '/all/ids', capacity = 1000, false_positive_rate = 0.000001 }
        [[routes]]
        path = '/albums/{id}'
        tags = ['albums:{id}']
        exists = { filter = 'albums', key = '{id}' }";
    let shop = Shop::open(engine, Lab::builder(), config).await;
    shop.lab.origin.on("/all/ids", ok("[1, 2, 3]"));
    let node = shop.lab.first();
    node.get_until("/albums/4", |response| response.says("detail=not-in-filter")).await;

    shop.database.sql("INSERT INTO albums VALUES (4, 'four', 0)");
    super::catch_up(node).await;
    node.get("/albums/4").await.expect_body("four");
    node.get_until("/albums/5", |response| response.says("detail=not-in-filter")).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_postgres_logs_in_its_own_way_is_understood() {
    let config = "databases.main.invalidates.events = ['other:{row.id}']";
    let shop = Shop::open(Engine::Postgres, Lab::builder(), config).await;
    shop.database.sql(
        "CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
        CREATE MATERIALIZED VIEW titles AS SELECT title FROM albums;
        CREATE SCHEMA audit; CREATE TABLE audit.albums (id int)",
    );
    let purged = async |sql| shop.purged_by(sql, &URLS).await;

    assert_eq!(purged("INSERT INTO events VALUES (1)").await, ["/other/1"]);
    assert_eq!(purged("ANALYZE").await, NOTHING);
    assert_eq!(
        purged("SELECT pg_logical_emit_message(true, 'app', 'table public.x: INSERT:')").await,
        NOTHING
    );
    // A row that is too large to be read whole.
    assert_eq!(
        purged("UPDATE albums SET title = repeat('x', 17000000) WHERE id = 3").await,
        URLS[..2]
    );
    for sql in [
        "INSERT INTO audit.albums VALUES (1)",
        "REFRESH MATERIALIZED VIEW titles",
        "ALTER TABLE events DETACH PARTITION early",
        "CREATE VIEW names AS SELECT name FROM tracks",
    ] {
        assert_eq!(purged(sql).await, URLS, "{sql}");
    }

    shop.warm(&URLS).await;
    shop.database.sql(
        "BEGIN; ALTER TABLE tracks DROP name CASCADE; UPDATE sessions SET token = 'c'; COMMIT",
    );
    shop.lab.first().get_until("/tracks/7", |response| !response.says("hit")).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_mysql_logs_in_its_own_way_is_understood() {
    let config = "databases.main.ignore = ['sessions', 'blog.*']";
    let shop = Shop::open(Engine::MySql, Lab::builder(), config).await;
    shop.database.sql(
        "CREATE DATABASE blog; CREATE TABLE blog.posts (id int);
        CREATE DATABASE audit; CREATE TABLE audit.albums (id int);
        CREATE TABLE carts (id int PRIMARY KEY); ALTER TABLE sessions ADD id int UNIQUE;
        ALTER TABLE carts ADD FOREIGN KEY (id) REFERENCES sessions (id) ON DELETE CASCADE",
    );
    let purged = async |sql| shop.purged_by(sql, &URLS).await;

    assert_eq!(purged("INSERT INTO blog.posts VALUES (1)").await, NOTHING);
    assert_eq!(purged("FLUSH BINARY LOGS").await, NOTHING);
    assert_eq!(purged("UPDATE albums SET title = 'uno' WHERE id = 1").await, ["/albums/1"]);
    let savepoints =
        "BEGIN; UPDATE albums SET title = 'dos' WHERE id = 2; SAVEPOINT a; ROLLBACK TO a; COMMIT";
    assert_eq!(purged(savepoints).await, ["/albums/2"]);
    let minimal = "SET binlog_row_image = MINIMAL; UPDATE tracks SET name = 'sept' WHERE id = 7";
    assert!(purged(minimal).await.starts_with(&["/tracks/7"]));

    shop.database.sql(
        "XA START 'x'; UPDATE albums SET title = 'eins' WHERE id = 1; XA END 'x'; XA PREPARE 'x'",
    );
    for sql in [
        "XA COMMIT 'x'",
        "INSERT INTO audit.albums VALUES (1)",
        // The table is ignored, and the one that it cascades to is not.
        "DELETE FROM sessions",
        "SET binlog_format = STATEMENT; UPDATE albums SET title = 'un' WHERE id = 1",
    ] {
        assert_eq!(purged(sql).await, URLS, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ignore_reaches_no_table_that_it_does_not_name() {
    let config = "databases.main.ignore = ['sessions', '*.views']";
    let shop = Shop::open(Engine::Postgres, Lab::builder(), config).await;
    shop.database.sql("CREATE TABLE views (n int); CREATE TABLE logins () INHERITS (sessions)");
    shop.database.sql("CREATE TABLE singles () INHERITS (albums)");
    assert_eq!(shop.purged_by("INSERT INTO singles VALUES (2)", &URLS).await, ["/albums/2"]);
    for sql in ["INSERT INTO views VALUES (1)", "INSERT INTO logins VALUES ('c')"] {
        assert_eq!(shop.purged_by(sql, &URLS).await, URLS, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_delete_on_a_versioned_table_cascades() {
    if real_mysql().is_some() {
        return; // Only MariaDB has such tables.
    }
    let shop = Shop::open(Engine::MySql, Lab::builder(), "").await;
    shop.database.sql("ALTER TABLE albums ADD SYSTEM VERSIONING");
    let purged = shop.purged_by("DELETE FROM albums WHERE id = 3", &["/tracks/7"]).await;
    assert_eq!(purged, ["/tracks/7"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rule_may_take_one_action_and_any_row_purges_an_unknown_query() {
    let config =
        "databases.main.invalidates.'INSERT settings' = ['other:1']\ndefaults.known_query = []";
    let shop = Shop::open(Engine::Postgres, Lab::builder(), config).await;
    let urls = ["/albums/1", "/other/1"];
    assert_eq!(shop.purged_by("INSERT INTO settings VALUES (1)", &urls).await, urls[1..]);
    assert_eq!(shop.purged_by("DELETE FROM settings", &urls).await, urls);

    // With no write to catch up by, since that would purge it too.
    shop.warm(&["/albums/1?x"]).await;
    shop.database.sql("INSERT INTO settings VALUES (2)");
    shop.lab.first().get_until("/albums/1?x", |response| !response.says("hit")).await;
}
