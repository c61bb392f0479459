//! Tags with `{query.NAME}` or `{claim.NAME}`, which a request may be unable to fill in.

use serde_json::json;

use super::shop::{Shop, claims, post_as, read_as};
use crate::lab::{Call, numbered, on_each_backend, request};

const ROUTES: &str = "
    [[routes]]
    path = '/items'
    tags = ['kind:{query.kind}']
    invalidates = ['kind:{query.kind}']
    invalidate_on_write = false
    [[routes]]
    path = '/kinds/{kind}'
    tags = ['kind:{kind}']
    invalidates = ['kind:{kind}']
    [[routes]]
    path = '/pages'
    tags = ['page:{query.n}']
    params = { n = { type = 'int' } }";

const A: &str = "/items?kind=a+b";
const B: &str = "/items?kind=b";
/// Each may list any kind.
const ANY: [&str; 3] = ["/items", "/items?kind=", "/items?kind=b&kind=c"];
const BY_PATH: &str = "/kinds/b";
const BY_ORIGIN: &str = "/tagged";
const PAGE: &str = "/pages?n=007";
const URLS: [&str; 8] = [A, B, ANY[0], ANY[1], ANY[2], BY_PATH, BY_ORIGIN, PAGE];

#[tokio::test]
async fn a_tag_also_purges_entries_that_could_not_fill_it_in() {
    on_each_backend(ROUTES, async |lab| {
        let write = async || {
            lab.last().send(request("POST", "/items?kind=a%20b")).await.expect_confirmed_write();
        };
        assert_eq!(lab.refetched_after(&URLS, write).await, [&[A], &ANY[..]].concat());
        let expected = [&[B], &ANY[..], &[BY_PATH]].concat();
        assert_eq!(lab.purged_by(&URLS, &json!({ "tags": ["kind:b"] })).await, expected);
        assert_eq!(lab.purged_by(&URLS, &json!({ "tags": ["page:7"] })).await, [PAGE]);
    })
    .await;
}

#[tokio::test]
async fn a_write_that_cannot_fill_a_tag_in_purges_all_that_it_could_name() {
    on_each_backend(ROUTES, async |lab| {
        lab.origin.on(BY_ORIGIN, |call: &Call| numbered(call).header("Cache-Tag", "kind:z"));
        for target in ANY {
            let write = async || {
                lab.last().send(request("POST", target)).await.expect_confirmed_write();
            };
            assert_eq!(lab.refetched_after(&URLS, write).await, URLS[..7]);
        }
    })
    .await;
}

#[tokio::test]
async fn an_entry_from_before_such_a_write_was_configured_is_not_missed() {
    let with = |keys| {
        format!(
            "routes = [{{ path = '/kinds/{{kind}}', tags = ['kind:{{kind}}'] }}, {{ path = '/items', {keys} }}]"
        )
    };
    on_each_backend(&with("invalidates = []"), async |lab| {
        let change_and_write = async || {
            for node in &lab.nodes {
                node.reload(&with("invalidates = ['kind:{query.kind}']")).await.expect_status(200);
            }
            lab.last().send(request("POST", "/items")).await.expect_confirmed_write();
        };
        assert_eq!(lab.refetched_after(&[BY_PATH], change_and_write).await, [BY_PATH]);
    })
    .await;
}

#[tokio::test]
async fn a_write_by_a_caller_that_only_the_origin_knows_purges_every_tenant() {
    let routes = "routes = [{ path = '/{any}', ttl = '10m', auth = 'users', share_by = ['tenant'], \
                  tags = ['of:{claim.tenant}'], invalidates = ['of:{claim.tenant}'] }]";
    let (lab, shop) = Shop::open(2, routes).await;
    let read = read_as(&shop.token(json!({})), "/products");
    lab.first().send(read.clone()).await.expect_stored();
    lab.last().send(post_as("refused", "/orders")).await.expect_status(401);
    lab.first().send(read.clone()).await.expect_hit();

    let key = shop.accept("a key for scripts".into(), claims(json!({})));
    lab.last().send(post_as(&key, "/orders")).await.expect_confirmed_write();
    lab.first().send(read).await.expect_body("\"north 1\"");
}

#[tokio::test]
async fn an_override_purges_the_path_for_all_unless_both_methods_keep_to_the_caller() {
    let routes = "[[routes]]
        path = '/doc'
        auth = 'users'
        share_by = ['tenant']
        ttl = '10m'
        tags = ['doc:{claim.tenant}']
        invalidates = { POST = ['doc:{claim.tenant}'], DELETE = [] }";
    let (lab, shop) = Shop::open(1, routes).await;
    let [ours, theirs] = ["a", "b"].map(|tenant| shop.token(json!({ "tenant": tenant })));
    let node = lab.first();
    node.send(read_as(&theirs, "/doc")).await.expect_stored();
    node.send(post_as(&ours, "/doc")).await.expect_confirmed_write();
    node.send(read_as(&theirs, "/doc")).await.expect_hit();
    node.send(post_as(&ours, "/doc").header("X-HTTP-Method", "DELETE")).await;
    node.send(read_as(&theirs, "/doc")).await.expect_stored();
}
