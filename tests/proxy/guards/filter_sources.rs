//! Where a filter's ids come from, and what happens when that goes wrong.

use serde_json::json;

use super::filters::{ALBUMS, admits, builds, built, until_active};
use crate::lab::{Lab, ok, request, status, until};

const OFTEN: &str = "filters.albums.rebuild_every = '1s'";

#[tokio::test]
async fn a_rebuild_swaps_in_whole() {
    let lab = built(OFTEN, 2).await;
    let gate = crate::lab::Gate::default();
    lab.origin.on("/ids", ok("8\n").wait_at(&gate).body("7\n"));
    gate.reached().await;
    for node in &lab.nodes {
        assert_eq!(
            (admits(node, 1).await, admits(node, 7).await, admits(node, 8).await),
            (true, true, false)
        );
    }
    gate.open();
    for node in &lab.nodes {
        until("the new filter", async || admits(node, 8).await).await;
        assert_eq!((admits(node, 1).await, admits(node, 7).await), (false, true));
    }
}

#[tokio::test]
async fn a_bad_source_keeps_the_old_filter_and_says_so() {
    let sources = [
        (ok("\r\n"), "is empty"),
        (ok("[]"), "is empty"),
        (status(500).body("8"), "answered 500"),
        (ok("[8]").header("Link", "</ids?page=2>; rel=\"next\""), "has further pages"),
        (ok("8\n").cut(), "closed the connection"),
        (ok("id\n8\n"), "line 1: `params` says that an id is an integer"),
        (ok("8\n".repeat(4001)), "times `capacity`"),
    ];
    futures_util::future::join_all(sources.map(async |(source, cause)| {
        let lab = built(OFTEN, 1).await;
        lab.origin.on("/ids", source);
        until(cause, async || lab.first().log().contains(cause)).await;
        assert!(lab.first().log().contains("the old one stays in force"));
        assert_eq!((admits(lab.first(), 7).await, admits(lab.first(), 8).await), (true, false));
    }))
    .await;
}

#[tokio::test]
async fn a_file_works_without_redis() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff} 007 \r\n\r\n\"8\"\r\n").unwrap();
    let config = ALBUMS.replace("source = '/ids'", &format!("file = '{}'", file.path().display()));
    let lab = Lab::builder().without_redis().config(&config).start().await;
    until_active(&lab).await;
    let node = lab.first();
    assert_eq!(
        [admits(node, 7).await, admits(node, 8).await, admits(node, 9).await],
        [true, true, false]
    );
    assert_eq!(builds(&lab), 0);
}

#[tokio::test]
async fn an_id_that_a_file_lacks_outlives_its_mark() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "7").unwrap();
    let config = ALBUMS.replace("source = '/ids'", &format!("file = '{}'", file.path().display()));
    let lab = Lab::builder().without_redis().config(&config).config(OFTEN).start().await;
    until_active(&lab).await;
    let node = lab.first();
    lab.origin.on("/albums/*", ok("an album"));
    node.send(request("PUT", "/albums/201")).await.expect_confirmed_write();
    assert!(admits(node, 201).await);

    for batch in 0..101 {
        let tags: Vec<_> = (0..1000).map(|tag| format!("{batch}-{tag}")).collect();
        node.purge(json!({ "tags": tags })).await.expect_confirmed_by(1);
    }
    std::fs::write(&file, "8").unwrap();
    until("the new filter", async || !admits(node, 7).await).await;
    assert!(admits(node, 201).await);
}
