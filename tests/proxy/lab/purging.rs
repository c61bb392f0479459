//! Asks for purges, and finds out what they reached.

use serde_json::Value;

use super::{Call, Lab, Reply, Request, get, ok, request};

pub fn purge(order: &Value) -> Request {
    admin_post("/purge", order)
}

pub fn admin_post(path: &str, body: &Value) -> Request {
    request("POST", path)
        .header("Host", "localhost")
        .header("Content-Type", "application/json")
        .body(body.to_string())
}

/// A long-lived reply whose body is new with every fetch.
pub fn numbered(call: &Call) -> Reply {
    ok(call.number.to_string()).max_age(600)
}

/// Runs `test` on one instance without Redis, then on two that share one.
/// The origin starts out answering every path with [`numbered`].
pub async fn on_each_backend(config: &str, test: impl AsyncFn(&Lab)) {
    for (name, builder) in
        [("without Redis", Lab::builder().without_redis()), ("with Redis", Lab::builder().nodes(2))]
    {
        println!("{name}");
        let lab = builder.config(config).start_ready().await;
        lab.origin.on("/*", numbered);
        test(&lab).await;
    }
}

impl Lab {
    /// Puts `target` into every node's L1 with this body, and has the origin answer `new` from then on.
    pub async fn warm_then_change(&self, target: &str, old: &str, new: &str) {
        self.origin.on(target, ok(old).max_age(600));
        self.expect_everywhere(target, old).await;
        self.origin.on(target, ok(new).max_age(600));
    }

    pub async fn expect_everywhere(&self, target: &str, body: &str) {
        for node in &self.nodes {
            node.get(target).await.expect_body(body);
        }
    }

    /// Warms `urls` on every node, runs `action`, and returns those that were then fetched again.
    /// Each is a path or `host/path`, and the origin must answer it with [`numbered`].
    pub async fn refetched_after<'a>(
        &self,
        urls: &[&'a str],
        action: impl AsyncFnOnce(),
    ) -> Vec<&'a str> {
        let mut before = Vec::new();
        for url in urls {
            before.push(self.agreed_body(url).await);
        }
        action().await;
        let mut refetched = Vec::new();
        for (url, before) in urls.iter().zip(before) {
            if self.agreed_body(url).await != before {
                refetched.push(*url);
            }
        }
        refetched
    }

    /// As [`Self::refetched_after`] a purge through the last node, which all must confirm.
    pub async fn purged_by<'a>(&self, urls: &[&'a str], order: &Value) -> Vec<&'a str> {
        self.refetched_after(urls, async || {
            self.last().purge(order.clone()).await.expect_confirmed_by(self.nodes.len());
        })
        .await
    }

    async fn agreed_body(&self, url: &str) -> String {
        let read = match url.split_at(url.find('/').unwrap()) {
            ("", target) => get(target),
            (host, target) => get(target).header("Host", host),
        };
        let body = self.first().send(read.clone()).await.expect_status(200).text();
        for node in &self.nodes[1..] {
            node.send(read.clone()).await.expect_body(&body);
        }
        body
    }
}
