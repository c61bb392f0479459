//! What the origin gets, and what is refused with its cause.

use crate::http::support::alone;
use crate::lab::{Call, Lab, get, ok, request, status};

const CLOSE: &str = "Host: api.test\r\nConnection: close\r\n\r\n";
const ODD: &str = "/take[2]/%7ea%2fb|c";

fn echo(call: &Call) -> crate::lab::Reply {
    ok(&call.target)
}

#[tokio::test]
async fn a_path_that_is_not_shared_keeps_its_spelling() {
    let config = "routes = [{ path = '/off/{*rest}', cache = false, strip_prefix = '/off' }]";
    let lab = Lab::builder().config(config).start().await;
    lab.origin.on("/*", echo);
    let node = lab.first();
    node.get(&format!("/%6Fff{ODD}?")).await.expect_body(format!("{ODD}?"));
    node.send(request("PUT", ODD)).await.expect_body(ODD);
    node.send(get(ODD).header("Authorization", "signed")).await.expect_body(ODD);
    lab.origin.expect_calls(3);
    // Only the reply to a shared fetch shows that there is nothing to share.
    for _ in 0..2 {
        node.get(ODD).await.expect_body(ODD).expect_not_stored("as-sent");
    }
    lab.origin.expect_calls(6);
}

#[tokio::test]
async fn a_spelling_cannot_leave_its_route_or_poison_the_entry_of_another() {
    let lab = alone("ttl = '1m'").await;
    lab.origin.on("/*", echo);
    for (sent, seen) in [("/a/%2e%2e/b", "/b"), ("/a/./%62", "/a/b"), ("/a/..\\b", "/a/..%5Cb")] {
        lab.first().send(request("PUT", sent)).await.expect_body(seen);
    }
    lab.first().get("/%6denu").await.expect_body("/menu").expect_stored();
}

#[tokio::test]
async fn a_signed_head_stays_a_head() {
    for (route, credential) in
        [("", "Authorization"), ("scope = 'user'", "Authorization"), ("", "X-Note")]
    {
        let lab = alone(route).await;
        lab.origin.on(
            "/cover",
            |call: &Call| if call.method == "HEAD" { ok("art") } else { status(403) },
        );
        for _ in 0..2 {
            let head =
                lab.first().send(request("HEAD", "/cover").header(credential, "signed")).await;
            head.expect_status(200).expect_header("Content-Length", "3");
        }
    }
}

#[tokio::test]
async fn what_scripts_leave_unescaped_is_taken_in_any_request_and_bodies_are_left_alone() {
    let lab = alone("").await;
    lab.origin.on("/*", ok(""));
    let (line, body) =
        (&b"/<`>?where={\"a\":1}&b>\xe9 HTTP/1.1\r\nHost: h\r\n"[..], "GET /?<> HTTP/1.1\r\n\r\n");
    let requests = [
        [b"POST ", line, format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()]
            .concat(),
        [
            b"POST ",
            line,
            format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
                .as_bytes(),
        ]
        .concat(),
        [b"\r\nPOST  ", line, b"X-List[0]: 1\r\nConnection: close\r\n\r\n"].concat(),
    ];
    assert_eq!(lab.first().send_raw(requests.concat()).await.matches(" 200 OK").count(), 3);
    for (call, body) in lab.origin.calls().iter().zip([body, body, ""]) {
        assert_eq!(
            (&*call.target, &*call.body),
            ("/%3C%60%3E?where={%22a%22:1}&b%3E%E9", body.as_bytes())
        );
    }
}

#[tokio::test]
async fn every_refusal_names_its_cause_and_comes_in_its_turn() {
    let lab = alone("").await;
    lab.origin.on("/*", ok("soup"));
    for (sent, status, code) in [
        ("GET /a b HTTP/1.1\r\n".to_owned(), 400, "bad-head"),
        ("GET /a HTTP/3.0\r\n".into(), 400, "bad-head"),
        ("GET /a HTTP/1.1\r\nA b: 1\r\n".into(), 400, "bad-head"),
        ("GET /a HTTP/1.1\r\nA: \x01\r\n".into(), 400, "bad-head"),
        ("GET /a HTTP/1.1\r\nA: 1\r\n folded\r\n".into(), 400, "bad-head"),
        ("GET a/b HTTP/1.1\r\n".into(), 400, "bad-path"),
        ("GET * HTTP/1.1\r\n".into(), 400, "bad-path"),
        ("PUT /a HTTP/1.1\r\nContent-Length: x\r\n".into(), 400, "bad-framing"),
        (
            "PUT /a HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked\r\n".into(),
            400,
            "bad-framing",
        ),
        ("PUT /a HTTP/1.0\r\nTransfer-Encoding: chunked\r\n".into(), 400, "bad-framing"),
        (format!("GET /{} HTTP/1.1\r\n", "a".repeat(70_000)), 414, "url-too-long"),
        (format!("GET /a HTTP/1.1\r\n{}", "A: 1\r\n".repeat(1000)), 431, "head-too-large"),
    ] {
        let replies =
            lab.first().send_raw(format!("GET /a HTTP/1.1\r\nHost: h\r\n\r\n{sent}{CLOSE}")).await;
        let (_, second) = replies.split_once("soup").unwrap();
        assert!(second.starts_with(&format!("HTTP/1.1 {status}")), "{sent:.40} got {second}");
        assert!(second.contains(&format!("\"code\":\"{code}\"")), "{sent:.40} got {second}");
    }
    lab.origin.expect_calls(12);
}

#[tokio::test]
async fn max_forwards_is_counted_and_the_whole_server_can_be_asked() {
    let lab = alone("").await;
    lab.origin.on("*", ok("origin"));
    let send = |method, left| lab.first().send(request(method, "/a").header("Max-Forwards", left));
    send("OPTIONS", "0").await.expect_body("").expect_says("detail=max-forwards");
    send("TRACE", "0").await.expect_problem(501);
    for (method, sent, seen) in [("OPTIONS", "1", "0"), ("TRACE", "10", "9"), ("PUT", "0", "0")] {
        send(method, sent).await.expect_body("origin");
        assert_eq!(lab.origin.last_call().header("Max-Forwards").unwrap(), seen);
    }
    assert!(
        lab.first().send_raw(format!("OPTIONS * HTTP/1.1\r\n{CLOSE}")).await.ends_with("origin")
    );
    assert_eq!(lab.origin.last_call().target, "*");
}

#[tokio::test]
async fn a_trusted_forwarded_gives_the_scheme_and_the_clients_address() {
    let lab = Lab::builder().without_redis().config("server.trusted_proxies = ['127.0.0.1']");
    let lab = lab.catch_all("rate_limit.misses = '1/h'").start().await;
    lab.origin.on("/*", ok("soup"));
    let from = |client| {
        lab.first().send(get("/a").header("Forwarded", &format!("for={client};proto=https")))
    };
    from("192.0.2.1").await.expect_status(200);
    let call = lab.origin.last_call();
    assert_eq!(
        ["X-Forwarded-Proto", "X-Forwarded-For", "Forwarded"]
            .map(|name| call.header(name).unwrap()),
        ["https", "192.0.2.1, 127.0.0.1", "for=192.0.2.1;proto=https, for=127.0.0.1"]
    );
    from("192.0.2.2").await.expect_status(200);
    from("192.0.2.1").await.expect_problem(429);
}

#[tokio::test]
async fn a_fresh_entry_that_the_client_declines_says_so() {
    let lab = alone("honor_client_cache_control = true").await;
    lab.origin.on("/*", ok("soup").max_age(60));
    let reload = || lab.first().send(get("/a").header("Cache-Control", "no-cache"));
    reload().await.expect_says("fwd=uri-miss");
    reload().await.expect_says("fwd=request");
}
