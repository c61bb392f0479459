//! What `explain`, `show` and `replay` say of tags from bodies.

use serde_json::json;

use super::{PAGE_1, POST_1, READS, ROUTES, TEXT, blog, blog_lab, json_write};
use crate::lab::request;
use crate::learning::Project;

#[tokio::test]
async fn explain_names_the_rule_and_show_the_tags() {
    let lab = blog_lab().await;
    for target in [PAGE_1, TEXT] {
        lab.first().get(target).await;
    }
    let host = ["-H", "Host: api.test"];
    for (arguments, expected) in [
        (
            vec!["explain", "-X", "PATCH", POST_1, "-d", r#"{"title":"t"}"#],
            "PATCH meta.note, title",
        ),
        (vec!["explain", "-X", "PATCH", POST_1, "-d", "status=draft"], "posts"),
        (vec!["explain", "/comments.json", "-d", "post=3"], "post:3"),
        (vec!["explain", "/comments.json", "-d", "{}"], "post:{}"),
        (vec!["explain", "-X", "PUT", "/me.json"], "user:{reply.id}"),
        (vec!["explain", PAGE_1], "user:12"),
        (vec!["show", PAGE_1], "user:12"),
        (vec!["show", TEXT], "user:{}"),
    ] {
        let report = lab.first().command(&[&arguments[..], &host].concat()).await;
        assert!(report.contains(expected), "{arguments:?}: {report}");
    }
}

#[tokio::test]
async fn no_secret_in_a_body_reaches_the_journal() {
    let project = Project::new(&[]);
    let route = "routes = [{ path = '/a', invalidates = ['a:{sent.token}', 'b:{sent.id}'] }]";
    let config = format!("upstreams.origin.url = '{}'\n{route}", project.origin.url());
    std::fs::write(project.file("tags.toml"), config).unwrap();
    project.origin.on("/*", blog);
    let mut node = project.serve("tags.toml", Some("journal")).await;
    let sent = json!({ "token": "hush-1", "id": "hush-own-key", "keys": { "hush2": true } });
    node.send(json_write("PUT", "/a", &sent).header("Authorization", "Bearer hush-own-key")).await;
    let as_form = request("PUT", "/a").header("Content-Type", "application/x-www-form-urlencoded");
    node.send(as_form.body("hush")).await;
    assert!(node.terminate().await.success());
    let journal = std::fs::read_to_string(project.file("journal")).unwrap();
    assert!(journal.contains("sent.id") && !journal.contains("hush"), "{journal}");
}

#[tokio::test]
async fn replay_goes_by_recorded_values_and_says_when_it_has_none() {
    let project = Project::new(&[]);
    let config = format!("upstreams.origin.url = '{}'\n{ROUTES}", project.origin.url());
    std::fs::write(project.file("tags.toml"), config).unwrap();
    project.origin.on("/*", blog);
    let writes = [
        json_write("PATCH", POST_1, &json!({ "title": "hush" })),
        json_write("POST", "/comments.json", &json!({ "post": 3, "text": "hush" })),
        request("PUT", "/me.json"),
    ];
    // Of the five reads, those that each write leaves. Any journal has the id in `sent.post`.
    for (recorded_with, hits, is_warned) in
        [("tags.toml", 3 + 3 + 2, false), ("first.toml", 2 + 2, true)]
    {
        let journal = format!("{recorded_with}.jsonl");
        let mut node = project.serve(recorded_with, Some(&journal)).await;
        for write in writes.iter().map(Some).chain([None]) {
            for target in READS {
                node.get(target).await;
            }
            if let Some(write) = write {
                node.send(write.clone()).await;
            }
        }
        assert!(node.terminate().await.success());
        assert!(!std::fs::read_to_string(project.file(&journal)).unwrap().contains("hush"));
        let (report, _) = project.replay("tags.toml", &[&journal]);
        assert_eq!(report["hits"], hits, "{report}");
        assert_eq!(report["warnings"].to_string().contains("{reply..author.id}"), is_warned);
    }
}
