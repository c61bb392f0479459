//! Seeded traffic to an origin with the bad habits of real ones. Each read is also sent straight to
//! that origin, and the two replies must agree.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::lab::{Call, Node, Origin, Reply, Request, get, herdgate, ok, request, setting, status};

const STEPS: usize = 900;

const READS: &[&str] = &[
    "/items",
    "/items/1",
    "/items/2",
    "/items?name&year",
    "/items?year&name",
    "/inbox?access_token=ann",
    "/inbox?access_token=ben",
    "/me",
    "/greeting",
    "/format",
    "/app",
    "/inside",
    "/tiles",
    "/rows",
    "/gateway",
    "/basket",
    "/code",
];

/// What a client may send besides its credential.
const HEADERS: &[(&str, &[&str])] = &[
    ("Accept", &["*/*", "application/json", "text/csv"]),
    ("Accept-Language", &["fi", "pt"]),
    ("User-Agent", &["curl/8.5.0", "Kites/2 PearOS", "Kites/2 RobotOS"]),
    ("CF-Connecting-IP", &["10.1.2.3", "198.51.100.77"]),
    ("Referer", &["https://paying.test/a", "https://other.test/a"]),
    ("Range", &["items=0-9", "items=10-19"]),
    ("Remote-User", &["ann", "ben"]),
];

const WRITE_STATUSES: &[u16] =
    &[200, 201, 202, 204, 303, 400, 401, 403, 404, 405, 409, 412, 422, 429, 500, 502, 503, 504];

#[derive(Default)]
struct Backend {
    /// Of all the data, and of single paths.
    version: usize,
    path_versions: HashMap<String, usize>,
    ended_sessions: HashSet<String>,
}

impl Backend {
    fn answer(&mut self, call: &Call) -> Reply {
        let header = |name| call.header(name).unwrap_or_default();
        let session = header("Cookie").replace("_ga=1; ", "");
        if self.ended_sessions.contains(&session) {
            return status(401);
        }
        if let Some(code) = call.header("X-Status") {
            return self.write(call.path(), code.parse().unwrap());
        }
        let user = format!("{session}{}", header("Authorization"));
        let data = format!("{} {:?}", self.version, self.path_versions.get(call.path()));
        let json = |body: String| ok(body).header("Content-Type", "application/json");
        match call.path() {
            "/leave" => {
                self.ended_sessions.insert(session);
                status(302).header("Set-Cookie", "sessionid=; Max-Age=0")
            }
            "/me" => json(user).cache_control("max-age=60, must-revalidate"),
            "/greeting" => json(session).cache_control("public, max-age=60"),
            "/format" if header("Accept") == "text/csv" => {
                ok(data).header("Content-Type", "text/csv")
            }
            "/format" => json(header("Accept-Language")),
            "/app" => json(header("User-Agent").contains("PearOS").to_string()),
            "/inside" if header("CF-Connecting-IP").starts_with("198.") => status(404),
            "/tiles" if !header("Referer").starts_with("https://paying.test") => status(403),
            "/rows" => json(header("Range")),
            "/gateway" => {
                json(header("Remote-User")).header("Last-Modified", "Tue, 03 Mar 2020 10:00:00 GMT")
            }
            "/basket" => json(data).header("Basket-Token", &call.number.to_string()),
            "/code" => {
                json(data).cache_control("no-store").header("Code", &call.number.to_string())
            }
            _ => json(format!("{} {user} {data}", call.target)),
        }
    }

    /// An error may come after the change, and a rejection may mean that the path has changed.
    fn write(&mut self, path: &str, code: u16) -> Reply {
        match code {
            401 | 403 | 405 | 429 => {}
            400..500 => *self.path_versions.entry(path.into()).or_default() += 1,
            _ => self.version += 1,
        }
        status(code)
    }
}

/// Few clients, so that their reads repeat.
fn clients(rng: &mut Rng) -> Vec<Vec<(&'static str, &'static str)>> {
    let mut clients = vec![Vec::new(); 4];
    for (name, values) in HEADERS {
        for value in *values {
            clients.push(vec![(*name, *value)]);
        }
    }
    rng.shuffle(&mut clients);
    clients
}

fn write(rng: &mut Rng) -> Request {
    let path = rng.choice(["/items", "/items/1", "/elsewhere"]).unwrap();
    let write = match rng.u8(..4) {
        0 => get(&format!("{path}?_method=DELETE")),
        1 => get(path).header("X-HTTP-Method-Override", "PUT"),
        _ => request(rng.choice(["POST", "PUT", "PATCH", "DELETE"]).unwrap(), path),
    };
    write.header("X-Status", &rng.choice(WRITE_STATUSES).unwrap().to_string())
}

async fn compare(origin: &Origin, node: &Node, seed: u64) {
    let backend = Arc::new(Mutex::new(Backend::default()));
    origin.on("/*", move |call: &Call| backend.lock().answer(call));
    let mut rng = Rng::with_seed(seed);
    let clients = clients(&mut rng);
    let mut handed_out = HashSet::new();
    let mut hits = 0;
    let mut target = READS[0];
    let mut session = 0;

    for step in 0..STEPS {
        let cookie = format!("_ga=1; sessionid={}", session - rng.usize(..=session.min(1)));
        match rng.u8(..60) {
            0..4 => drop(node.send(write(&mut rng)).await),
            4 => {
                node.send(get("/leave").header("Cookie", &cookie)).await;
                session += 1;
            }
            5..8 => target = rng.choice(READS).unwrap(),
            _ => {}
        }
        let mut read = match rng.u8(..6) {
            0 => get(target).header("Cookie", &cookie),
            1 => get(target)
                .header("Authorization", rng.choice(["Bearer ann", "Bearer ben"]).unwrap()),
            _ => get(target),
        };
        for (name, value) in rng.choice(&clients).unwrap() {
            read = read.header(name, value);
        }

        let reply = node.send(read.clone()).await;
        let direct = read.send(origin.address()).await;
        let context = format!("seed {seed}, step {step}, {target}: {reply}");
        assert_eq!((reply.status(), reply.text()), (direct.status(), direct.text()), "{context}");
        for name in ["Basket-Token", "Code"].into_iter().filter(|it| direct.header(it).is_some()) {
            assert!(reply.header(name).is_some_and(|value| handed_out.insert(value)), "{context}");
        }
        hits += usize::from(reply.says("hit"));
    }
    assert!(hits > STEPS / 20, "only {hits} hits");
}

async fn serve_file(text: impl AsRef<[u8]>) -> (Node, NamedTempFile) {
    let file = NamedTempFile::with_suffix(".toml").unwrap();
    std::fs::write(&file, text).unwrap();
    (Node::run(&["serve", "--config", file.path().to_str().unwrap()]).await, file)
}

#[tokio::test]
async fn no_reply_differs_under_flags() {
    let origin = Origin::start();
    let node = Node::run(&["serve", "--upstream", &origin.url(), "--ttl", "60s"]).await;
    compare(&origin, &node, setting("HERDGATE_TEST_SEED").unwrap_or(1)).await;
}

#[tokio::test]
async fn no_reply_differs_under_the_file_from_init() {
    let origin = Origin::start();
    let init = herdgate().args(["init", "--upstream", &origin.url()]).output().unwrap();
    let (node, _file) = serve_file(init.stdout).await;
    compare(&origin, &node, setting("HERDGATE_TEST_SEED").unwrap_or(2)).await;
}

#[tokio::test]
async fn no_reply_differs_under_a_file_with_only_a_ttl() {
    let origin = Origin::start();
    let routes = "routes = [{ path = ['/items/{id}', '/{other}'], ttl = '1h' }]";
    let (node, _file) =
        serve_file(format!("upstreams.api.url = '{}'\n{routes}", origin.url())).await;
    compare(&origin, &node, setting("HERDGATE_TEST_SEED").unwrap_or(3)).await;
}
