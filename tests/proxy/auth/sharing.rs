//! `share_by`, with tokens that herdgate verifies and with sessions that the origin checks.

use futures_util::future::join_all;
use serde_json::json;

use super::shop::{BOTH, SECRET, Shop, calls_to, claims, now, post_as, read_as, sign, until_past};
use crate::lab::{Call, Lab, Request, get, ok, request, status};

const BY_TENANT: &str = "share_by = ['tenant']
    tags = ['products:{claim.tenant}']
    invalidates = ['products:{claim.tenant}']";

async fn open(nodes: usize, auth: &str, keys: &str) -> (Lab, Shop) {
    let route = format!("[[routes]]\npath = '/{{*rest}}'\nttl = '10m'\nauth = '{auth}'\n{keys}");
    Shop::open(nodes, &route).await
}

#[tokio::test]
async fn ever_new_credentials_cost_one_fetch_for_each_tenant_and_a_write_drops_only_its_own() {
    for auth in BOTH {
        let (lab, shop) = open(2, auth, BY_TENANT).await;
        let new = |user, tenant| shop.credential(auth, json!({ "sub": user, "tenant": tenant }));
        for user in 0..12 {
            let tenant = ["north", "south"][user % 2];
            let response =
                lab.nodes[user / 2 % 2].send(read_as(&new(user, tenant), "/products")).await;
            response
                .expect_body(format!("\"{tenant} 0\""))
                .expect_header("Cache-Control", "private");
        }
        assert_eq!(calls_to(&lab, "/products"), 2);

        lab.first().send(post_as(&new(0, "north"), "/products")).await.expect_confirmed_write();
        lab.last().send(read_as(&new(2, "north"), "/products")).await.expect_body("\"north 1\"");
        lab.last().send(read_as(&new(1, "south"), "/products")).await.expect_hit();
    }
}

#[tokio::test]
async fn a_write_purges_its_path_for_all_unless_the_route_confines_it_to_a_claim() {
    for keys in ["", "tags = ['of:{claim.tenant}']", "invalidates = ['of:{claim.tenant}']"] {
        let (lab, shop) = open(1, "users", &format!("share_by = ['tenant']\n{keys}")).await;
        let read = read_as(&shop.token(json!({ "tenant": "south" })), "/products");
        lab.first().send(read.clone()).await.expect_stored();
        lab.first().send(post_as(&shop.token(json!({})), "/products")).await.expect_status(200);
        lab.first().send(read).await.expect_stored();
    }
}

#[tokio::test]
async fn without_share_by_a_subject_keeps_its_entries_across_tokens_and_shares_with_no_other() {
    let (lab, shop) = open(1, "users", "").await;
    let me = async |changes| lab.first().send(read_as(&shop.token(changes), "/me")).await;
    me(json!({})).await.expect_stored();
    me(json!({})).await.expect_body("\"ann\"").expect_hit();
    me(json!({ "sub": "ben" })).await.expect_body("\"ben\"").expect_stored();
    me(json!({ "scope": "less" })).await.expect_stored();
    me(json!({ "sub": null })).await.expect_not_stored("claim-missing");
}

#[tokio::test]
async fn an_empty_share_by_lets_all_who_pass_share_and_nobody_else() {
    for auth in BOTH {
        let (lab, shop) = open(1, auth, "share_by = []").await;
        let read = |user| read_as(&shop.credential(auth, json!({ "sub": user })), "/products");
        lab.first().send(read("ann")).await.expect_stored();
        lab.first().send(read("ben")).await.expect_hit();
        lab.first().get("/products").await.expect_status(401).expect_not_stored("no-credentials");
        lab.first()
            .send(read_as(&sign(&claims(json!({})), "guess"), "/products"))
            .await
            .expect_status(401);
    }
}

#[tokio::test]
async fn claims_differ_by_type_and_cannot_run_into_each_other() {
    let (lab, shop) = open(1, "users", "share_by = ['a', 'b']").await;
    for (a, b) in [
        (json!(1), json!(23)),
        (json!(12), json!(3)),
        (json!("1"), json!(23)),
        (json!([1]), json!(23)),
        (json!(true), json!("")),
        (json!("true"), json!("")),
        (json!(9007199254740992u64), json!(0)),
        (json!(9007199254740993u64), json!(0)),
    ] {
        let token = shop.token(json!({ "a": a, "b": b }));
        lab.first().send(read_as(&token, "/products")).await.expect_stored();
    }
}

#[tokio::test]
async fn a_claim_in_a_tag_is_in_the_key_even_if_share_by_forgets_it() {
    let (lab, shop) = open(1, "users", "share_by = []\ntags = ['of:{claim.tenant}']").await;
    for tenant in ["north", "south"] {
        let token = shop.token(json!({ "tenant": tenant }));
        lab.first().send(read_as(&token, "/products")).await.expect_stored();
    }
}

#[tokio::test]
async fn another_issuer_finds_none_of_the_old_ones_entries() {
    let (lab, shop) = open(1, "users", BY_TENANT).await;
    lab.first().send(read_as(&shop.token(json!({})), "/products")).await.expect_stored();
    lab.first().reload("auth.users.jwt.issuer = 'new'").await.expect_status(200);
    let token = shop.token(json!({ "iss": "new" }));
    lab.first().send(read_as(&token, "/products")).await.expect_stored();
}

#[tokio::test]
async fn an_expired_token_stops_reading_what_others_still_share() {
    for auth in BOTH {
        let (lab, shop) = open(1, auth, BY_TENANT).await;
        let exp = now() + 2.0;
        let read = read_as(&shop.token(json!({ "exp": exp })), "/products");
        lab.first().send(read.clone()).await.expect_stored();
        until_past(exp).await;
        lab.first().send(read).await.expect_status(401).expect_not_stored("token-expired");
        lab.first().send(read_as(&shop.token(json!({})), "/products")).await.expect_hit();
    }
}

#[tokio::test]
async fn a_401_ends_a_credential_everywhere_also_on_an_instance_that_starts_later() {
    for auth in BOTH {
        let (mut lab, shop) = open(2, auth, BY_TENANT).await;
        let [ann, ben] = ["ann", "ben"].map(|sub| shop.credential(auth, json!({ "sub": sub })));
        lab.first().send(read_as(&ann, "/products")).await.expect_stored();
        shop.revoke(&ann);
        lab.last().send(read_as(&ann, "/orders")).await.expect_status(401);
        lab.add_node("").await;
        for node in lab.nodes.iter().rev() {
            let refused = node.send(read_as(&ann, "/products")).await;
            refused.expect_status(401).expect_not_stored("credential-refused");
            node.send(read_as(&ben, "/products")).await.expect_hit();
        }
    }
}

#[tokio::test]
async fn callers_share_only_within_one_application() {
    for auth in BOTH {
        let routes = format!(
            "routes = [{{ path = '/{{*rest}}', ttl = '5m', auth = '{auth}', share_by = ['tenant'] }}]"
        );
        let (lab, shop) = Shop::open(1, &routes).await;
        for claim in ["client_id", "azp"] {
            let read = async |user: &str, client: &str| {
                let credential = shop.credential(auth, json!({ "sub": user, claim: client }));
                lab.first().send(read_as(&credential, &format!("/{claim}"))).await
            };
            read("ann", "staff").await.expect_stored();
            read("bob", "staff").await.expect_hit();
            read("eve", "public").await.expect_stored();
        }
    }
}

#[tokio::test]
async fn a_claim_is_one_number_however_it_is_written() {
    let routes = "routes = [{ path = '/{*rest}', ttl = '5m', auth = 'users', share_by = ['tenant'], \
                  tags = ['t:{claim.tenant}'], invalidates = ['t:{claim.tenant}'] }]";
    let (lab, shop) = Shop::open(1, routes).await;
    let whole = shop.token(json!({ "tenant": 1 }));
    let decimal = shop.token(json!({ "tenant": 1.0 }));
    lab.first().send(read_as(&whole, "/list")).await.expect_stored();
    lab.first().send(read_as(&decimal, "/list")).await.expect_hit();
    lab.first().send(post_as(&decimal, "/other")).await.expect_confirmed_write();
    lab.first().send(read_as(&whole, "/list")).await.expect_stored();
}

#[tokio::test]
async fn those_who_waited_for_a_refused_or_failed_leader_never_see_its_response() {
    for code in [401, 403, 429, 500] {
        let (lab, shop) = open(2, "users", BY_TENANT).await;
        let (ann, ben, origin) = (shop.token(json!({})), shop.token(json!({})), shop.clone());
        let ann_line = format!("Bearer {ann}");
        let gate = lab.origin.hold("/products", move |call: &Call| {
            match call.header("Authorization").as_ref() == Some(&ann_line) {
                true => status(code).body("for ann").cache_control("public, max-age=600"),
                false => origin.answer(call),
            }
        });
        let leader = lab.first().spawn(read_as(&ann, "/products"));
        gate.reached().await;
        let herd = lab.spawn_herd(3, &read_as(&ben, "/products"));
        lab.first().until_waiting(4).await;
        lab.last().until_waiting(3).await;
        lab.last().until_remote_waits(1).await;
        gate.open();
        assert_eq!(leader.await.expect_status(code).text(), "for ann");
        for response in join_all(herd).await {
            match code {
                500 => response.expect_problem(500),
                _ => response.expect_body("\"north 0\""),
            };
        }
        if code != 500 {
            lab.origin.expect_calls(2);
        }
        lab.last().send(read_as(&ben, "/products")).await.expect_status(200);
    }
}

#[tokio::test]
async fn other_credentials_and_unknown_headers_are_keyed_or_kept_from_the_origin() {
    let (lab, shop) =
        open(1, "users", "share_by = []\nkey.ignore_headers = ['X-Trace-Token']").await;
    let with = async |name, value| {
        lab.first().send(read_as(&shop.token(json!({})), "/products").header(name, value)).await
    };
    with("X-Trace-Token", "1").await.expect_stored();
    assert_eq!(lab.origin.last_call().header("X-Trace-Token"), None);
    with("Cookie", "_ga=1").await.expect_hit();
    for name in ["Cookie", "X-API-Key", "X-Act-As"] {
        with(name, "admin=1").await.expect_stored();
        with(name, "admin=1").await.expect_hit();
    }

    let [ann, ben] = [(); 2].map(|()| shop.token(json!({})));
    let twice = format!(
        "GET /products HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\
         Authorization: Bearer {ann}\r\nAuthorization: Bearer {ben}\r\n\r\n"
    );
    assert!(lab.first().send_raw(twice).await.contains("detail=token-malformed"));
}

#[tokio::test]
async fn claims_stand_for_a_credential_in_a_cookie_and_not_for_the_cookies_beside_it() {
    for (auth, ignored) in [("users", ""), ("sessions", ""), ("users", "'Cookie'")] {
        let keys = format!("share_by = []\nkey.ignore_headers = [{ignored}]");
        let (lab, shop) = open(1, auth, &keys).await;
        let from = format!("auth.{auth}.from = 'cookie:session'");
        lab.first().reload(&from).await.expect_status(200);
        let with = async |others: &str| {
            let line = format!("session={}; {others}", shop.credential(auth, json!({})));
            lab.first().send(get("/products").header("Cookie", &line)).await
        };
        with("admin=1").await.expect_status(200).expect_stored();
        let sent = lab.origin.last_call().header("Cookie").unwrap();
        assert_eq!(sent.contains("admin"), ignored.is_empty());
        with("admin=1; _ga=2").await.expect_hit();
        with("").await.expect_says(if ignored.is_empty() { "stored" } else { "hit" });
        with("session=another").await.expect_not_stored("token-malformed");
    }
}

#[tokio::test]
async fn a_shared_entry_ends_with_a_session_cookie_that_is_in_its_key() {
    let (lab, shop) =
        open(1, "users", "share_by = []\n[[routes]]\npath = '/logout'\nlogout = true").await;
    let with_cookie = |request: Request| request.header("Cookie", "session=cart");
    let read =
        async || lab.first().send(with_cookie(read_as(&shop.token(json!({})), "/cart"))).await;
    read().await.expect_stored();
    read().await.expect_hit();
    lab.first()
        .send(with_cookie(post_as(&shop.token(json!({})), "/logout")))
        .await
        .expect_status(200);
    read().await.expect_stored();
}

#[tokio::test]
async fn the_header_that_auth_reads_is_a_credential_on_other_routes_too() {
    let config = format!(
        "auth.members.from = 'header:X-Member'
         auth.members.jwt = {{ secret = '{SECRET}', issuer = false, audience = false }}"
    );
    let lab = Lab::builder().without_redis().config(&config).start().await;
    lab.origin.on("/me", ok("ann").max_age(600));
    lab.first().send(get("/me").header("X-Member", "x")).await.expect_not_stored("credentials");
}

#[tokio::test]
async fn write_through_stores_what_the_writers_tenant_will_read() {
    for auth in BOTH {
        let (lab, shop) = open(2, auth, &format!("{BY_TENANT}\nwrite_through = true")).await;
        let line = format!("Bearer {}", shop.credential(auth, json!({})));
        let write = request("PUT", "/products").header("Authorization", &line);
        lab.first().send(write).await.expect_confirmed_write();
        let read = read_as(&shop.credential(auth, json!({ "sub": "ben" })), "/products");
        lab.last().send(read).await.expect_body("\"north 1\"").expect_hit();
    }
}

#[tokio::test]
async fn without_a_read_lease_a_shared_hit_is_degraded_or_bypassed() {
    for auth in BOTH {
        let (mut lab, shop) = open(1, auth, BY_TENANT).await;
        let read = read_as(&shop.credential(auth, json!({})), "/products");
        lab.first().send(read.clone()).await.expect_stored();
        lab.redis_mut().kill();
        lab.first().until_status("degraded").await;
        lab.first().send(read.clone()).await.expect_hit().expect_says("detail=degraded");
        let route = format!("path = '/{{*rest}}', auth = '{auth}', when_degraded = 'bypass'");
        lab.first().reload(&format!("routes = [{{ {route} }}]")).await.expect_status(200);
        lab.first().send(read).await.expect_status(200).expect_not_stored("no-read-lease");
    }
}
