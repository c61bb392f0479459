//! When a change is purged, and what replies say until then.

use super::{SHOP, Shop, catch_up, follows};
use crate::lab::{Database, Engine, Lab, Node, Response, real_mysql, request, until};

on_each_engine!(
    a_write_is_confirmed_only_once_the_log_has_caught_up,
    a_commit_is_purged_only_once_readers_see_it,
    replies_say_degraded_while_nobody_follows,
);

async fn rename(node: &Node, title: &str) -> Response {
    let sql = format!("UPDATE albums SET title = '{title}' WHERE id = 1");
    node.send(request("POST", "/sql/run").body(&sql)).await
}

fn is_degraded(response: &Response) -> bool {
    response.says("detail=degraded")
}

async fn a_write_is_confirmed_only_once_the_log_has_caught_up(engine: Engine) {
    let shop = Shop::open(engine, Lab::builder().nodes(3), "").await;
    let nodes = &shop.lab.nodes;
    // Each would keep PostgreSQL's flushed position short of the write.
    let open_writer = shop.database.session();
    open_writer.run("BEGIN; INSERT INTO sessions VALUES (repeat('x', 1500)), (repeat('y', 1500))");
    if engine == Engine::Postgres {
        nodes[0].send(request("POST", "/sql/run").body("SET synchronous_commit = off")).await;
    }
    for round in 0..30 {
        let writer = &nodes[round % 3];
        let reader = &nodes[(round + 1) % 3];
        reader.get("/albums/1").await;
        rename(writer, &round.to_string()).await.expect_confirmed_write();
        reader.get("/albums/1").await.expect_body(round.to_string());
    }

    let follower = shop.follower().await;
    let other = &nodes[(follower + 1) % 3];
    nodes[follower].pause();
    let mut write =
        other.spawn(request("POST", "/sql/run").body("UPDATE albums SET title = 'late'"));
    other.get_until("/albums/1", is_degraded).await;
    assert!(futures_util::FutureExt::now_or_never(&mut write).is_none());
    nodes[follower].resume();
    write.await.expect_confirmed_write();
    shop.lab.expect_everywhere("/albums/1", "late").await;
}

/// A commit that waits for a standby is in the log, and readers still get the old row.
async fn a_commit_is_purged_only_once_readers_see_it(engine: Engine) {
    let (settings, hold, release, waiting): (&[_], _, _, _) = match (engine, real_mysql()) {
        (Engine::Postgres, _) => (
            &["synchronous_standby_names=absent", "synchronous_commit=local"],
            "SET synchronous_commit = on",
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
        ),
        (Engine::MySql, None) => (
            &["rpl_semi_sync_master_wait_point=AFTER_SYNC", "rpl_semi_sync_master_timeout=600000"],
            "SET GLOBAL rpl_semi_sync_master_enabled = ON",
            "SET GLOBAL rpl_semi_sync_master_enabled = OFF",
            "SELECT count(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE '%semi-sync ACK%'",
        ),
        (Engine::MySql, Some(_)) => (
            &["plugin-load-add=semisync_source.so", "loose-rpl_semi_sync_source_timeout=600000"],
            "SET GLOBAL rpl_semi_sync_source_enabled = ON",
            "SET GLOBAL rpl_semi_sync_source_enabled = OFF",
            "SELECT count(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE '%semi-sync ACK%'",
        ),
    };
    let gtids: &[&[_]] = match (engine, real_mysql()) {
        (Engine::MySql, Some(_)) => {
            &[&["gtid_mode=OFF"], &["gtid_mode=ON", "enforce_gtid_consistency=ON"]]
        }
        _ => &[&[]],
    };
    for gtids in gtids {
        let database = Database::start_with(engine, &[settings, gtids].concat(), None).await;
        database.sql(SHOP);
        let shop = Shop::on(database, Lab::builder(), "").await;
        let node = shop.lab.first();
        shop.warm(&["/albums/1"]).await;

        let writer = shop.database.session();
        let sql = format!("{hold}; UPDATE albums SET title = 'uno' WHERE id = 1");
        let commit = tokio::task::spawn_blocking(move || writer.run(&sql));
        until("the commit to wait", async || shop.database.sql(waiting) == "1").await;
        until("the follower to read it", async || {
            node.metric("herdgate_database_changes_total{table=\"albums\"}").await == 1
        })
        .await;
        // Had it purged, this would store the old row again.
        let waits = |response: &Response| is_degraded(response) || !response.says("hit");
        node.get_until("/albums/1", waits).await.expect_hit().expect_body("one");

        shop.database.sql(release);
        commit.await.unwrap();
        catch_up(node).await;
        node.get("/albums/1").await.expect_body("uno");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ddl_beside_an_ignored_row_is_looked_for_only_once_readers_see_it() {
    let settings = ["synchronous_standby_names=absent", "synchronous_commit=local"];
    let database = Database::start_with(Engine::Postgres, &settings, None).await;
    database.sql(SHOP);
    let shop = Shop::on(database, Lab::builder(), "").await;
    shop.warm(&["/albums/1"]).await;
    let writer = shop.database.session();
    let sql = "SET synchronous_commit = on;
        BEGIN; CREATE VIEW newest AS SELECT 1; INSERT INTO sessions VALUES ('b'); COMMIT";
    let commit = tokio::task::spawn_blocking(move || writer.run(sql));
    shop.lab.first().get_until("/albums/1", is_degraded).await;
    shop.database
        .sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    commit.await.unwrap();
    shop.lab.first().get_until("/albums/1", |response| !response.says("hit")).await;
}

async fn replies_say_degraded_while_nobody_follows(engine: Engine) {
    let config = "routes = [
        { path = '/albums/{id}', tags = ['albums:{id}'] },
        { path = '/balance/{id}', when_degraded = 'bypass' },
    ]
    redis = { confirm_timeout = '2s', lease_ttl = '3s' }";
    let mut shop = Shop::open(engine, Lab::builder().nodes(3), config).await;

    // The follower dies, and the change falls into the gap.
    shop.warm(&["/albums/1"]).await;
    let follower = shop.follower().await;
    drop(shop.lab.nodes.remove(follower));
    shop.database.sql("UPDATE albums SET title = 'uno' WHERE id = 1");
    catch_up(shop.lab.first()).await;
    shop.lab.expect_everywhere("/albums/1", "uno").await;

    shop.warm(&["/albums/1", "/balance/1"]).await;
    shop.database.stop();
    for node in &shop.lab.nodes {
        node.get_until("/albums/1", is_degraded).await.expect_body("uno");
        node.get("/balance/1").await.expect_says("detail=no-read-lease");
        node.send(request("POST", "/any/thing")).await.expect_says("detail=purge-unconfirmed");
        node.until_status("degraded").await;
        assert_eq!(node.metric("herdgate_database_current").await, 0);
        assert!(node.status().await["warnings"].to_string().contains("so replies say degraded"));
    }

    shop.database.restart().await;
    shop.database.sql("UPDATE albums SET title = 'eins' WHERE id = 1");
    for node in &shop.lab.nodes {
        let is_current = |response: &Response| {
            response.says("hit") && !is_degraded(response) && response.text() == "eins"
        };
        node.get_until("/albums/1", is_current).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reload_keeps_the_follower_and_a_shutdown_hands_over() {
    let mut shop = Shop::open(Engine::Postgres, Lab::builder().nodes(2), "").await;
    let follower = shop.follower().await;
    shop.warm(&["/albums/1"]).await;
    shop.lab.nodes[follower].reload("memory.max_size = '100MiB'").await.expect_status(200);
    assert!(shop.missing(&["/albums/1"]).await.is_empty());

    let id = shop.lab.nodes[follower].status().await["instance"].clone();
    let other = &shop.lab.nodes[1 - follower];
    until("the other to name it", async || other.status().await["databases"][0]["follower"] == id)
        .await;
    assert!(
        other
            .command(&["status"])
            .await
            .contains(&format!("main: followed by {}", id.as_str().unwrap()))
    );

    // The lock would outlast the test.
    shop.lab.nodes.remove(follower).terminate().await;
    until("the other to follow", async || follows(shop.lab.first()).await).await;

    shop.lab.first().reload("databases.main.ignore = []").await.expect_status(200);
    assert_eq!(
        shop.purged_by("UPDATE sessions SET token = 'b'", &["/albums/1"]).await,
        ["/albums/1"]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_instance_with_other_rules_does_not_rely_on_what_the_follower_ignores() {
    let mut shop = Shop::open(Engine::Postgres, Lab::builder(), "").await;
    shop.lab.add_node("databases.main.ignore = []").await;
    catch_up(shop.lab.last()).await;
    shop.warm(&["/albums/1"]).await;
    shop.database.sql("UPDATE sessions SET token = 'b'");
    catch_up(shop.lab.last()).await;
    assert!(!shop.lab.last().get("/albums/1").await.says("hit"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_library_follows_too() {
    use tower::ServiceExt;

    let database = Database::start(Engine::Postgres).await;
    database.sql(SHOP);
    let config = format!(
        "databases.main.url = '{}'\nroutes = [{{ path = '/title', ttl = '1h' }}]",
        database.url()
    );
    let session = database.session();
    let title =
        axum::routing::get(async move || session.run("SELECT title FROM albums WHERE id = 1"));
    let app = axum::Router::new()
        .route("/title", title)
        .layer(herdgate::CacheLayer::from_toml(&config).await.unwrap());
    let is_hit_with = async |expected: &str| {
        let request =
            http::Request::get("/title").header("host", "shop").body(axum::body::Body::empty());
        let (head, body) = app.clone().oneshot(request.unwrap()).await.unwrap().into_parts();
        head.headers["cache-status"].to_str().unwrap().ends_with("detail=l1")
            && axum::body::to_bytes(body, 100).await.unwrap() == expected
    };
    until("a hit", async || is_hit_with("one").await).await;
    database.sql("UPDATE albums SET title = 'uno'");
    until("the new title", async || is_hit_with("uno").await).await;
}
