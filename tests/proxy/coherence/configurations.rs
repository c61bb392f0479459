//! Instances whose routes label entries differently, as in a rolling deploy.

use serde_json::json;

use crate::lab::{Lab, Node, numbered, request};

const SEARCH: &str = "/search?q=x&utm_source=mail";

fn routes(tag: &str, key: &str) -> String {
    format!(
        "routes = [
            {{ path = '/search', key = {{ {key} }} }},
            {{ path = '/albums', tags = ['{tag}'] }},
            {{ path = '/albums/{{id}}', invalidates = ['{tag}'] }},
        ]"
    )
}

fn first_version() -> String {
    routes("albums", "")
}

fn second_version() -> String {
    routes("album-list", "ignore_query = ['utm_*']")
}

async fn lab() -> Lab {
    let lab = Lab::builder().nodes(2).config(&first_version()).start_ready().await;
    lab.origin.on("/*", numbered);
    lab
}

async fn reload(node: &Node, routes: &str) {
    node.reload(routes).await.expect_status(200);
}

/// Each names what it changes by the first version's labels.
async fn change(node: &Node, way: usize) {
    match way {
        0 => drop(node.send(request("PUT", "/albums/1")).await.expect_confirmed_write()),
        1 => drop(node.purge(json!({ "tags": ["albums"] })).await.expect_status(200)),
        _ => drop(node.purge(json!({ "urls": [SEARCH] })).await.expect_status(200)),
    }
}

const CHANGED: [&str; 3] = ["/albums", "/albums", SEARCH];

#[tokio::test]
async fn a_purge_under_the_old_routes_reaches_entries_under_the_new() {
    let lab = lab().await;
    reload(lab.last(), &second_version()).await;
    for (way, url) in CHANGED.into_iter().enumerate() {
        let before = lab.last().get(url).await.text();
        change(lab.first(), way).await;
        assert_ne!(lab.last().get(url).await.text(), before, "{way}");
    }
}

#[tokio::test]
async fn going_back_to_earlier_routes_revives_nothing() {
    let lab = lab().await;
    for (way, url) in CHANGED.into_iter().enumerate() {
        reload(lab.first(), &second_version()).await;
        let before = lab.first().get(url).await.text();
        reload(lab.first(), &first_version()).await;
        change(lab.first(), way).await;
        // Looking at an entry that no key finds must not vouch for it.
        lab.first().admin(crate::lab::get("/entries")).await.expect_status(200);
        for node in &lab.nodes {
            reload(node, &second_version()).await;
            assert_ne!(node.get(url).await.text(), before, "{way}");
        }
    }
}

#[tokio::test]
async fn entries_of_unchanged_routes_outlive_a_change_of_the_others() {
    let lab = lab().await;
    let refetched = lab.refetched_after(&["/plain"], async || {
        change(lab.first(), 0).await;
        for node in &lab.nodes {
            reload(node, &second_version()).await;
        }
        change(lab.first(), 0).await;
    });
    assert_eq!(refetched.await, [""; 0]);
}

#[tokio::test]
async fn status_says_when_configurations_differ() {
    let lab = lab().await;
    let status = lab.first().status().await;
    assert_eq!(status["warnings"], json!([]));
    assert_eq!(status["members"][0]["config"], status["members"][1]["config"]);
    assert_eq!(status["members"][0]["version"], status["version"]);
    assert_eq!(status["members"][1]["version"], status["version"]);

    reload(lab.last(), "upstreams.origin.timeout = '59s'").await;
    crate::lab::until("the difference to show", async || {
        lab.first().command(&["status"]).await.contains("configurations differ")
    })
    .await;
    // That setting has nothing to do with labels, so a write purges no more than before.
    let refetched =
        lab.refetched_after(&["/albums", "/plain"], async || change(lab.last(), 0).await);
    assert_eq!(refetched.await, ["/albums"]);
}
