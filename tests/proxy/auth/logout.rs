//! A JWT that has ended reads no shared entry until its `exp`, whatever becomes of its tombstone.

use serde_json::json;

use super::shop::{Shop, auth_tables, post_as, read_as};
use crate::lab::{Lab, Node, until};

const ROUTES: &str = "routes = [
    { path = '/products', ttl = '5m', auth = 'users', share_by = ['tenant'] },
    { path = '/logout', logout = true },
]";

async fn expect_refused(node: &Node, colleague: &str, leaver: &str) {
    until("an entry that the tenant shares", async || {
        let reply = node.send(read_as(colleague, "/products")).await;
        reply.says("hit") && !reply.says("detail=degraded")
    })
    .await;
    let reply = node.send(read_as(leaver, "/products")).await;
    reply.expect_status(401).expect_not_stored("credential-refused");
}

/// More labels than the table of purges and the log hold.
async fn crowd_out_tombstones(node: &Node) {
    for round in 0..102 {
        let tags: Vec<_> = (0..1000).map(|number| format!("{round}-{number}")).collect();
        node.purge(json!({ "tags": tags })).await.expect_status(200);
    }
}

#[tokio::test]
async fn a_logout_outlasts_its_tombstone_on_old_and_new_instances() {
    let (mut lab, shop) = Shop::open(2, ROUTES).await;
    let [colleague, known, unknown] = ["ann", "bob", "cai"].map(|it| shop.token(json!({ "sub": it })));
    lab.last().send(read_as(&known, "/products")).await.expect_stored();
    lab.first().send(post_as(&known, "/logout")).await.expect_confirmed_write();
    // A 401 ends a token too.
    shop.revoke(&unknown);
    lab.first().send(read_as(&unknown, "/other")).await.expect_status(401);
    crowd_out_tombstones(lab.first()).await;

    lab.add_node("").await;
    lab.until_ready().await;
    for node in lab.nodes.iter().rev() {
        expect_refused(node, &colleague, &known).await;
        expect_refused(node, &colleague, &unknown).await;
    }
}

#[tokio::test]
async fn a_logout_outlasts_its_tombstone_without_redis() {
    let lab = Lab::builder().without_redis().config(&auth_tables()).config(ROUTES).start().await;
    let shop = Shop::default();
    shop.hold(&lab, "/*").open();
    let [colleague, leaver] = ["ann", "bob"].map(|user| shop.token(json!({ "sub": user })));
    lab.first().send(post_as(&leaver, "/logout")).await.expect_confirmed_write();
    crowd_out_tombstones(lab.first()).await;
    expect_refused(lab.first(), &colleague, &leaver).await;
}

#[tokio::test]
async fn a_logout_is_listed_again_when_redis_has_evicted_the_list() {
    let (mut lab, shop) = Shop::open(1, ROUTES).await;
    let [colleague, leaver] = ["ann", "bob"].map(|user| shop.token(json!({ "sub": user })));
    lab.first().send(post_as(&leaver, "/logout")).await.expect_confirmed_write();
    // The first time may be put right by the call that follows each instance's first token.
    let list = "herdgate:v1:ended";
    for _ in 0..2 {
        lab.redis().query::<()>("DEL", list).await;
        until("the list to be back", async || lab.redis().query::<usize>("ZCARD", list).await == 2).await;
    }

    lab.add_node("").await;
    expect_refused(lab.last(), &colleague, &leaver).await;
}

#[tokio::test]
async fn a_logout_is_listed_again_when_redis_returns_from_an_older_snapshot() {
    let (mut lab, shop) = Shop::open(1, ROUTES).await;
    let [earlier, later] = ["ann", "bob"].map(|user| shop.token(json!({ "sub": user })));
    let list = "herdgate:v1:ended";
    lab.first().send(post_as(&earlier, "/logout")).await.expect_confirmed_write();
    // The resend that follows an instance's first token must be over.
    lab.redis().query::<()>("DEL", list).await;
    until("the first token", async || lab.redis().query::<usize>("ZCARD", list).await == 2).await;
    let snapshot = lab.redis().snapshot().await;
    lab.first().send(post_as(&later, "/logout")).await.expect_confirmed_write();

    lab.redis_mut().restart_from(Some(&snapshot)).await;
    until("both tokens", async || lab.redis().query::<usize>("ZCARD", list).await == 3).await;
}
