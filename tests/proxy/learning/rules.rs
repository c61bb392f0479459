//! `invalidates` by method, what `check` and `explain` say of rules, and the recipes.

use serde_json::{Value, json};

use super::Project;
use crate::lab::{Call, Lab, admin_post, get, numbered, ok, on_each_backend, request};

const ROUTES: &str = "routes = [
    { path = '/list', tags = ['albums'] },
    { path = '/titles/{id}', tags = ['album:{id}'] },
    { path = '/albums/{id}', invalidates = { patch = ['album:{id}'], POST = [], '*' = ['albums', 'album:{query.id}'] } },
]";

#[tokio::test]
async fn each_method_purges_its_own_list_or_else_that_of_the_star() {
    const URLS: [&str; 3] = ["/list", "/titles/1", "/titles/2"];
    on_each_backend(ROUTES, async |lab| {
        for (method, purged) in [("PATCH", &URLS[1..2]), ("POST", &[]), ("DELETE", &URLS[..])] {
            let write = async || drop(lab.last().send(request(method, "/albums/1")).await);
            assert_eq!(lab.refetched_after(&URLS, write).await, purged);
        }
    })
    .await;
}

#[tokio::test]
async fn explain_lists_what_a_write_would_purge() {
    let lab = Lab::builder().without_redis().config(ROUTES).start().await;
    for (method, tags) in [("PATCH", json!(["album:1"])), ("PUT", json!(["albums", "album:{}"]))] {
        let question = json!({ "url": "/albums/1", "method": method });
        let purges = &lab.first().admin(admin_post("/explain", &question)).await.json()["purges"];
        assert_eq!((&purges["paths"], &purges["tags"]), (&json!(["/albums/1"]), &tags));
    }
    assert!(
        lab.first().command(&["explain", "-X", "PATCH", "/albums/1"]).await.contains("album:1")
    );
    lab.origin.expect_calls(0);
}

#[tokio::test]
async fn check_reports_every_mistake_once_and_warns_of_a_tag_that_is_never_set() {
    let project = Project::new(&[]);
    let fields = |text: &str, list: &str| {
        std::fs::write(project.file("h.toml"), text).unwrap();
        let report: Value =
            serde_json::from_slice(&project.run(&["check", "--json", "h.toml"]).stdout).unwrap();
        Vec::from_iter(
            report[list]
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| it["field"].as_str().unwrap().to_owned()),
        )
    };
    let text = "server.listen = 'nowhere'
        upstreams.api.url = 'no scheme'
        defaults.jitter = 3
        [[routes]]
        path = '/a'
        ttl = 60
        tll = '1s'
        ignore_origin = ['freshness']
        [[routes]]
        path = 'b'
        [[routes]]
        path = '/c/{id}'
        upstream = 'other'
        tags = ['{di}']
        invalidates = { PACTH = [] }";
    let expected = [
        "server.listen",
        "upstreams.api.url",
        "defaults.jitter",
        "routes[0].ttl",
        "routes[0].tll",
        "routes[1].path",
        "routes[2].upstream",
        "routes[2].tags",
        "routes[2].invalidates",
    ];
    assert_eq!(fields(text, "errors"), expected);

    let upstream = "upstreams.api.url = 'http://127.0.0.1:1'\n";
    assert!(fields(&format!("{upstream}{ROUTES}"), "warnings").is_empty());
    let misspelt = ROUTES.replace("tags = ['albums']", "tags = ['album']");
    assert_eq!(fields(&format!("{upstream}{misspelt}"), "warnings"), ["routes[2].invalidates"]);
    let wildcards = "routes = [
        { path = '/a/{id}', tags = ['a:{id}', 'b:*'], invalidates = ['b:*'] },
        { path = '/import', invalidates = ['a:*'], host = '.example.org' },
    ]";
    let found = fields(&format!("{upstream}{wildcards}"), "warnings");
    assert_eq!(found, ["routes[1].invalidates", "routes[1].host"]);
}

#[tokio::test]
async fn in_the_recipes_a_write_to_any_route_purges_every_other() {
    for (recipe, list, me) in [
        (include_str!("../../../config/django.toml"), "/api/users/", "/api/me/"),
        (include_str!("../../../config/fastapi.toml"), "/users", "/me"),
    ] {
        let project = Project::new(&[]);
        project.origin.on("/*", numbered);
        std::fs::write(
            project.file("h.toml"),
            recipe.replace("http://127.0.0.1:8000", &project.origin.url()),
        )
        .unwrap();
        let node = project.serve("h.toml", None).await;
        for written in [me, list, "/admin/users/1", me] {
            for read in [get(list), get(me).header("Authorization", "ann")] {
                node.send(read.clone()).await.expect_stored();
                node.send(read).await.expect_hit();
            }
            node.send(request("PATCH", written).header("Authorization", "ben"))
                .await
                .expect_status(200);
        }
    }
}

#[tokio::test]
async fn an_unknown_query_name_is_purged_by_every_write_and_no_fields_are_a_kind_of_write() {
    const URLS: [&str; 3] = ["/list?page=2", "/list?page=2&q=a", "/other"];
    let routes = "routes = [
        { path = '/list', ttl = '1h', known_query = ['page'] },
        { path = '/{*rest}', ttl = '1h', invalidates = { 'DELETE ()' = [] } },
    ]";
    let lab = Lab::builder().nodes(2).config(routes).start_ready().await;
    lab.origin.on("/*", |call: &Call| ok(call.number.to_string()));
    for (url, purged) in [("/a", &URLS[1..2]), ("/a?force=1", &URLS[..])] {
        let write = async || drop(lab.last().send(request("DELETE", url)).await);
        assert_eq!(lab.refetched_after(&URLS, write).await, purged, "{url}");
    }
}
