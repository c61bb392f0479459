//! `params`.

use crate::lab::{Lab, numbered, on_each_backend, request};

const ALBUMS: &str = r"
    [[routes]]
    path = '/albums/{id}'
    tags = ['album:{id}']
    [routes.params]
    id = { type = 'int', min = 1, max = 99 }
    owner = { type = 'uuid' }
    sort = { one_of = ['name', 'year'] }
    q = { pattern = '[a-z ]+|\d+', max_length = 5 }

    [[routes]]
    path = '/search'
    params.page = { type = 'int', one_of = [1, 2], required = true }
";

#[tokio::test]
async fn a_bad_read_is_told_the_rule_and_touches_nothing() {
    let lab = Lab::builder().config(ALBUMS).start().await;
    for (target, rule) in [
        ("/albums/x", "`id` must be an integer"),
        ("/albums/1.0", "`id` must be an integer"),
        ("/albums/0", "`id` must be at least 1"),
        ("/albums/100", "`id` must be at most 99"),
        ("/albums/1?owner=7", "`owner` must be a UUID"),
        ("/albums/1?sort=name&%73ort=size", "`sort` must be one of name, year"),
        ("/albums/1?q=a1", "`q` must match the pattern"),
        ("/albums/1?q=a%0A", "`q` must match the pattern"),
        ("/albums/1?q=abcdef", "`q` must have at most 5 characters"),
        ("/search", "`page` is required"),
    ] {
        let response = lab.first().get(target).await;
        response.expect_problem(400).expect_says("detail=bad-parameter");
        assert!(response.text().contains(rule), "{response}");
    }
    lab.origin.expect_calls(0);
    assert_eq!(lab.redis().look_ups().await, 0);

    lab.origin.on("/*", numbered);
    for target in ["/albums/%39", "/albums/1?q=a+b&other=1", "/search?page=02"] {
        lab.first().get(target).await.expect_stored();
    }
    assert!(lab.redis().look_ups().await > 0);
    lab.first().send(request("PUT", "/albums/x")).await.expect_status(200);
}

#[tokio::test]
async fn a_write_or_a_tag_reaches_every_spelling_of_an_integer() {
    on_each_backend(ALBUMS, async |lab| {
        let urls = ["/albums/7", "/albums/007", "/albums/70"];
        assert_eq!(
            lab.purged_by(&urls, &serde_json::json!({ "tags": ["album:7"] })).await,
            urls[..2]
        );
        let write = async || drop(lab.last().send(request("PUT", "/albums/07")).await);
        assert_eq!(lab.refetched_after(&urls, write).await, urls[..2]);
    })
    .await;
}
