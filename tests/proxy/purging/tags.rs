//! Where an entry's tags come from.

use serde_json::json;

use crate::lab::{Call, numbered, on_each_backend};

#[tokio::test]
async fn tags_come_from_the_route_and_from_three_headers() {
    let route = "routes = [{ path = '/albums/{id}', tags = ['album:{id}', 'albums'] }]";
    on_each_backend(route, async |lab| {
        for (path, name, value) in [
            ("/groups", "Cache-Groups", r#""g1", "shared""#),
            ("/keys", "Surrogate-Key", "k1 shared"),
            ("/tags", "Cache-Tag", "t1,shared"),
            ("/albums/2", "Cache-Tag", "t2"),
        ] {
            lab.origin.on(path, move |call: &Call| numbered(call).header(name, value));
        }
        let urls = ["/albums/1", "/albums/2", "/groups", "/keys", "/tags"];
        let cases: [(_, &[_]); _] = [
            ("album:1", &["/albums/1"]),
            ("albums", &["/albums/1", "/albums/2"]),
            ("t2", &["/albums/2"]),
            ("g1", &["/groups"]),
            ("k1", &["/keys"]),
            ("t1", &["/tags"]),
            ("shared", &["/groups", "/keys", "/tags"]),
            // A tag is neither a pattern nor a path.
            ("\"album:*\"", &[]),
            ("/tags", &[]),
        ];
        for (tag, expected) in cases {
            assert_eq!(lab.purged_by(&urls, &json!({ "tags": [tag] })).await, expected, "{tag}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_response_is_stored_with_all_the_tags_in_its_headers() {
    on_each_backend("", async |lab| {
        for count in [256, 9000] {
            let tags = (1..=count).map(|tag| format!("t{tag}")).collect::<Vec<_>>().join(" ");
            let script = move |call: &Call| numbered(call).header("Surrogate-Key", &tags);
            lab.origin.on(&format!("/{count}"), script);
        }
        assert_eq!(lab.purged_by(&["/256"], &json!({ "tags": ["t257"] })).await, [""; 0]);
        assert_eq!(lab.purged_by(&["/256"], &json!({ "tags": ["t256"] })).await, ["/256"]);
        assert_eq!(lab.purged_by(&["/9000"], &json!({ "tags": ["t9001"] })).await, [""; 0]);
        assert_eq!(lab.purged_by(&["/9000"], &json!({ "tags": ["t9000"] })).await, ["/9000"]);
    })
    .await;
}
