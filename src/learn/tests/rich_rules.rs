//! Rules from fields, queries, ids and rows, and what `learn` says of them.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Journal, counts, first_config, learn, lesson, try_replay};

const DATABASE: &str = "\n[databases.main]\nurl = 'postgres://u@127.0.0.1:1/d'\n";

/// Posts embed their authors. A post's `draft_note` and a session show nowhere.
struct Blog {
    journal: Journal,
    posts: [u32; 12],
    users: [u32; 4],
    comments: [u32; 12],
}

fn sends(fields: &[&str], found: Value) -> Value {
    json!({ "sent": "x", "values": { "fields": fields, "found": found } })
}

impl Blog {
    /// With `has_rows`, each write comes with a row.
    fn record(has_rows: bool) -> Journal {
        let mut blog =
            Self { journal: Journal::new(), posts: [0; 12], users: [0; 4], comments: [0; 12] };
        let mut rng = Rng::with_seed(1);
        for _ in 0..6000 {
            let post = rng.usize(..12);
            match rng.u8(..60) {
                kind @ 0..5 => blog.write(kind, post, has_rows),
                5..40 => {
                    let body = json!([blog.posts[post], blog.users[post % 4]]);
                    let ids = [post, 100 + post % 4].map(|id| id.to_string());
                    let more = json!({ "values": { "found": { "reply..id": ids } } });
                    blog.journal.add("GET", &format!("/posts/{post}"), body, more);
                }
                _ => {
                    blog.journal.read(&format!("/threads?post={post}"), blog.comments[post]);
                }
            }
        }
        blog.journal
    }

    fn write(&mut self, kind: u8, post: usize, has_rows: bool) {
        let user = 100 + post % 4;
        let (url, field, table, column, id) = match kind {
            0 => (format!("/edit/{post}"), "title", "posts", "id", post),
            1 => (format!("/edit/{post}"), "draft_note", "posts", "id", post),
            2 => (format!("/users/{user}"), "name", "users", "id", user),
            3 => ("/comments".into(), "post", "comments", "post_id", post),
            _ => ("/ping".into(), "at", "sessions", "id", 999),
        };
        match kind {
            0 => self.posts[post] += 1,
            2 => self.users[post % 4] += 1,
            3 => self.comments[post] += 1,
            _ => {}
        }
        let found = if kind == 3 { json!({ "sent.post": [post.to_string()] }) } else { json!({}) };
        self.journal.add("POST", &url, "", sends(&[field], found));
        if has_rows {
            let (action, changed) =
                if kind == 3 { ("insert", vec![]) } else { ("update", vec![field]) };
            self.journal.row(table, action, &changed, (column, id));
        }
    }
}

/// Whether the events that `change` adds purge a read of `url`.
fn purges(config: &str, url: &str, change: impl Fn(&mut Journal) -> &mut Journal) -> bool {
    let mut journal = Journal::new();
    let post: usize = url.split(['/', '=', '?', '&']).find_map(|piece| piece.parse().ok()).unwrap();
    let ids = json!({ "values": { "found": { "reply..id": [post.to_string(), (100 + post % 4).to_string()] } } });
    change(journal.add("GET", url, 1, ids.clone()));
    try_replay(config, &[&journal.add("GET", url, 1, ids).text]).unwrap().hits == 0
}

#[test]
fn fields_queries_and_ids_narrow_a_rule_and_what_was_not_seen_is_wide() {
    let config = learn(&first_config(), &Blog::record(false));
    let comment = json!({ "sent.post": ["1"] });
    for (write, fields, found, purged, kept) in [
        (
            "/edit/1",
            &["title"][..],
            json!({}),
            &["/posts/1"][..],
            &["/posts/2", "/threads?post=1"][..],
        ),
        ("/edit/1", &["draft_note"], json!({}), &["/threads?post=1&sort=new"], &["/posts/1"]),
        ("/edit/1", &["title", "secret"], json!({}), &["/posts/2", "/threads?post=2"], &[]),
        ("/edit/1", &[], json!({}), &["/posts/2"], &[]),
        ("/users/101", &["name"], json!({}), &["/posts/1", "/posts/5"], &["/posts/2"]),
        ("/comments", &["post"], comment, &["/threads?post=1"], &["/threads?post=2", "/posts/1"]),
    ] {
        let is_purged = |url: &&str| {
            purges(&config, url, |journal| {
                journal.add("POST", write, "", sends(fields, found.clone()))
            })
        };
        assert!(
            purged.iter().all(is_purged) && !kept.iter().any(is_purged),
            "{write} {fields:?}\n{config}"
        );
    }
}

#[test]
fn with_a_database_the_tables_get_the_rules() {
    let journal = Blog::record(true);
    let config = learn(&(first_config() + DATABASE), &journal);
    let by_row = |url, table, action, changed: &[&str], id| {
        purges(&config, url, |journal| journal.row(table, action, changed, id))
    };
    assert!(by_row("/posts/1", "posts", "update", &["title"], ("id", 1)), "{config}");
    assert!(!by_row("/posts/2", "posts", "update", &["title"], ("id", 1)));
    assert!(by_row("/posts/5", "users", "update", &["name"], ("id", 101)));
    assert!(by_row("/threads?post=1", "comments", "insert", &[], ("post_id", 1)));
    assert!(!by_row("/threads?post=2", "comments", "insert", &[], ("post_id", 1)));
    // An unseen column or action purges everything.
    assert!(by_row("/posts/2", "posts", "update", &["status"], ("id", 1)));
    assert!(by_row("/posts/2", "comments", "delete", &[], ("post_id", 1)));
    assert!(!purges(&config, "/posts/1", |journal| journal.add(
        "POST",
        "/edit/1",
        "",
        sends(&["title"], json!({}))
    )));
    assert!(config.contains("add it to `ignore`: sessions\n"), "{config}");
    assert_eq!(learn(&config, &journal), config);
}

#[test]
fn a_write_to_an_item_purges_it_and_its_lists_whatever_the_evidence() {
    let mut journal = Journal::new();
    let ids = json!({ "values": { "found": { "reply..id": ["1"] } } });
    for _ in 0..100 {
        journal
            .add("GET", "/projects/3/issues.json", 0, ids.clone())
            .read("/issues.json?page=1", 0)
            .read("/news.json?page=1", 0);
        journal.write("PUT", "/issues/1.json");
    }
    let config = learn(&first_config(), &journal);
    let is_purged = |url| purges(&config, url, |journal| journal.write("PUT", "/issues/1.json"));
    assert!(is_purged("/issues.json?page=1") && is_purged("/projects/1/issues.json"), "{config}");
    assert!(!is_purged("/news.json?page=1") && !is_purged("/projects/2/issues.json"), "{config}");
}

#[test]
fn the_item_is_purged_in_another_format_too() {
    let mut journal = Journal::new();
    for _ in 0..100 {
        journal.read("/items/1.json", 0).write("PATCH", "/items/1");
    }
    let config = learn(&first_config(), &journal);
    let mut other = Journal::new();
    other.read("/items/1.json", 0).write("PATCH", "/items/1").read("/items/1.json", 1);
    assert_eq!(try_replay(&config, &[&other.text]).unwrap().wrong, 0, "{config}");
}

#[test]
fn a_row_that_only_comes_beside_a_write_does_not_take_its_rule() {
    let mut journal = Journal::new();
    for turn in 0..100 {
        journal.read("/search", turn).write("POST", "/ping").read("/search", turn);
        journal.write("PATCH", "/items/1").row("users", "update", &["last_seen"], ("id", 50));
    }
    let config = learn(&(first_config() + DATABASE), &journal);
    let mut other = Journal::new();
    other.read("/search", 0).write("PATCH", "/items/1").read("/search", 1);
    assert_eq!(try_replay(&config, &[&other.text]).unwrap().wrong, 0, "{config}");
}

#[test]
fn the_forecast_is_from_reads_that_the_rules_have_not_seen_and_the_file_is_then_widened() {
    let mut journal = Journal::new();
    for turn in 0..200 {
        journal.write("POST", "/b").read("/a", if turn < 180 { 0 } else { turn });
    }
    let lesson = lesson(&first_config(), &journal);
    assert!(
        lesson.summary[1].contains("wrong 20 of 50")
            && lesson.summary[2].contains("hits 0% of a possible 58%; wrong 0"),
        "{:?}",
        lesson.summary
    );
    assert!(lesson.summary.concat().contains("wider") && lesson.cleared.is_empty());
    assert_eq!(try_replay(&lesson.text, &[&journal.text]).unwrap().wrong, 0);
    assert!(lesson.text.contains("verify = 0.01"));
}

#[test]
fn it_says_if_its_file_is_no_better_and_what_would_settle_more() {
    let mut journal = Journal::new();
    for turn in 0..8 {
        journal
            .read("/a", turn)
            .read("/a", turn)
            .write("POST", if turn == 0 { "/rare/1" } else { "/a" });
    }
    let summary = lesson(&first_config(), &journal).summary.concat();
    assert!(
        summary.contains("no better")
            && summary.contains("20 repeated reads, so every change purges them: /a, 16 reads"),
        "{summary}"
    );
}

#[test]
fn a_field_that_changes_by_itself_becomes_volatile_and_a_rare_change_is_only_reported() {
    let mut journal = Journal::new();
    for turn in 1..200 {
        let changed = json!({ "changed": { "since": (turn - 1).to_string(), "fields": ["meta.generated-at", "header:x-took"] } });
        journal.add("GET", "/stamped", turn, changed).read("/steady", turn / 150);
        if turn % 4 == 0 {
            journal.write("POST", "/other");
        }
    }
    let lesson = lesson(&first_config(), &journal);
    assert!(
        lesson.text.contains("\"reply.meta['generated-at']\"")
            && lesson.text.contains("\"header:x-took\""),
        "{}",
        lesson.text
    );
    assert!(
        !lesson.text.contains("cache = false")
            && lesson.summary.concat().contains("/steady, 1 times. Follow the database")
    );
    assert!(
        lesson.cleared.iter().any(|line| line.starts_with("/stamped\tPOST /other\t49 unchanged")),
        "{:?}",
        lesson.cleared
    );
    let report = try_replay(&lesson.text, &[&journal.text]).unwrap();
    let stamped = report.routes.iter().find(|route| route.route == "/stamped").unwrap();
    assert_eq!((stamped.hits, stamped.wrong), (198, 0));
}

#[test]
fn the_file_grows_with_the_effects_and_not_with_routes_times_writes() {
    let mut journal = Journal::new();
    let name =
        |number: u8| String::from_iter([b'a' + number / 6, b'a' + number % 6].map(char::from));
    for number in 0..36 {
        for _ in 0..25 {
            journal.read(&format!("/read/{}", name(number)), 0);
        }
        for _ in 0..7 {
            journal.write("POST", &format!("/write/{}", name(number)));
        }
    }
    let config = learn(&first_config(), &journal);
    assert!(config.matches("\"/read/").count() == 36 && config.lines().count() < 1000, "{config}");
    assert!(purges(&config, "/read/aa?1", |journal| journal.write("POST", "/write/bb")));
    let mut other = Journal::new();
    other.read("/read/aa", 0).write("POST", "/write/bb").read("/read/aa", 1);
    assert_eq!(try_replay(&config, &[&other.text]).unwrap().hits, 0);
}

#[test]
fn format_2_is_read_with_its_rows_samples_and_counted_hits() {
    let replay = |rules: &str| {
        let config = format!(
            "{}routes = [{{ path = '/albums', ttl = '1h', tags = ['album:{{reply..id}}'] }}]{DATABASE}{rules}",
            super::UPSTREAM
        );
        try_replay(&config, &[include_str!("../fixtures/v2.jsonl")]).unwrap()
    };
    assert_eq!(counts(&replay("invalidates.albums = ['album:{row.id}']")), (6, 5, 0));
    let report = replay("ignore = ['albums.title']");
    assert_eq!(
        (counts(&report), report.routes[0].causes[0].write.as_str()),
        ((6, 5, 1), "UPDATE albums")
    );
}
