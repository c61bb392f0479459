//! Where the operator's word replaces the origin's: `ignore_origin` and `set_cookie`.

use futures_util::future::join_all;

use super::support::{alone, reply_with};
use crate::lab::{Lab, get, ok, request};

#[tokio::test]
async fn each_part_of_ignore_origin_overrides_only_what_it_names() {
    let replies = [
        ("freshness", ("Cache-Control", "max-age=0")),
        ("freshness", ("Cache-Control", "no-cache")),
        ("freshness", ("Expires", "-1")),
        ("no-store", ("Cache-Control", "no-store")),
        ("private", ("Cache-Control", "private")),
        ("nothing", ("Set-Cookie", "id=1")),
        ("nothing", ("Vary", "*")),
    ];
    for ignored in ["freshness", "no-store", "private"] {
        let lab =
            alone(&format!("ttl = '60s'\nscope = 'public'\nignore_origin = ['{ignored}']")).await;
        for (index, (overridden_by, field)) in replies.into_iter().enumerate() {
            let path = format!("/{index}");
            lab.origin.on(&path, reply_with(ok("soup"), &[field]));
            lab.first().get(&path).await.expect_body("soup");
            let hit = lab.first().get(&path).await.says("hit");
            assert_eq!(hit, overridden_by == ignored, "{field:?}, ignoring {ignored}");
        }
    }
}

#[tokio::test]
async fn ignoring_freshness_shortens_a_lifetime_too() {
    let lab = alone("ttl = '100s'\njitter = 0.0\nignore_origin = ['freshness']").await;
    lab.origin.on("/menu", ok("soup").max_age(9000));
    lab.first().get("/menu").await.expect_stored();
    lab.first().get("/menu").await.expect_lifetime(100);
}

#[tokio::test]
async fn a_stripped_cookie_reaches_no_reader_but_a_write_keeps_its_own() {
    let lab = Lab::builder().nodes(2).catch_all("set_cookie = 'strip'").start().await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60).header("Set-Cookie", "id=personal"));
    let herd = lab.spawn_herd(3, &get("/menu"));
    lab.until_herd_waits(3).await;
    gate.open();
    for response in join_all(herd).await {
        response.expect_body("soup").expect_no_header("Set-Cookie");
    }
    lab.last().get("/menu").await.expect_hit().expect_no_header("Set-Cookie");
    lab.origin.expect_calls(1);
    assert!(!lab.redis().contains("personal").await);

    lab.first().send(request("POST", "/menu")).await.expect_header("Set-Cookie", "id=personal");
}
