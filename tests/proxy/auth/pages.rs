//! Composed pages whose parts have `auth`.

use serde_json::json;

use super::shop::{BOTH, Shop, calls_to, read_as};

#[tokio::test]
async fn each_part_is_shared_as_its_route_says_and_a_refusal_is_the_pages() {
    for auth in BOTH {
        let routes = format!(
            "defaults = {{ auth = '{auth}', ttl = '10m' }}
             [[routes]]
             path = '/products'
             share_by = ['tenant']
             [[routes]]
             path = '/me'
             [[routes]]
             path = '/home'
             compose = {{ me = {{ path = '/me' }}, products = {{ path = '/products' }} }}
             fallback = {{ body = '{{}}' }}"
        );
        let (lab, shop) = Shop::open(1, &routes).await;
        for (user, tenant) in [("ann", "north"), ("ben", "north"), ("cy", "south")] {
            let credential = shop.credential(auth, json!({ "sub": user, "tenant": tenant }));
            let page = lab.first().send(read_as(&credential, "/home")).await;
            page.expect_header("Cache-Control", "private, no-cache");
            assert_eq!(page.json(), json!({ "me": user, "products": format!("{tenant} 0") }));
        }
        assert_eq!(calls_to(&lab, "/products"), 2);
        let refused = lab.first().send(read_as("guess", "/home")).await;
        refused.expect_problem(401).expect_header("WWW-Authenticate", "Bearer");
    }
}
