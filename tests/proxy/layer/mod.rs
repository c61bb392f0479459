//! Applications with `CacheLayer` inside them form a fleet.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use futures_util::future::join_all;
use herdgate::CacheLayer;
use tokio_util::task::AbortOnDropHandle;

use crate::lab::{Gate, Process, Redis, get, request, until};

async fn cache_on(redis: &Redis) -> CacheLayer {
    let routes = "routes = [{ path = '/menu', ttl = '10m', tags = ['menus'] }]";
    let config = format!("redis.url = 'redis://{}'\n{routes}", redis.address());
    CacheLayer::from_toml(&config).await.unwrap()
}

/// An application on a socket, with its admin router under `/admin`.
struct Application {
    cache: CacheLayer,
    address: SocketAddr,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Application {
    async fn start(redis: &Redis, app: &Router) -> Self {
        let cache = cache_on(redis).await;
        let app = app.clone().layer(cache.clone()).nest("/admin", cache.admin_router());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future()));
        Self { cache, address, _server: server }
    }

    async fn until_metric(&self, line: &str) {
        let metrics = async || get("/admin/metrics").send(self.address).await.text();
        until(line, async || metrics().await.lines().any(|own| own == line)).await;
    }
}

#[tokio::test]
async fn two_processes_of_the_example_run_the_handler_once_and_share_a_write() {
    let (redis, database) = (Redis::start().await, tempfile::tempdir().unwrap());
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_herdgate")).with_file_name("examples/axum");
    let (mut processes, mut addresses) = (Vec::new(), Vec::<SocketAddr>::new());
    for _ in 0..2 {
        let mut command = std::process::Command::new(&example);
        command.arg("127.0.0.1:0").env("TMPDIR", database.path());
        command.env("REDIS_URL", format!("redis://{}", redis.address()));
        let process = Process::spawn("the example", &mut command);
        let mut process = process.expect("build the example first: cargo build --examples");
        let line = process.line_with("listening on").await.unwrap();
        addresses.push(line.split_whitespace().last().unwrap().parse().unwrap());
        processes.push(process);
    }

    let herd = addresses.iter().cycle().take(200).map(|address| get("/albums/1").spawn(*address));
    for response in join_all(herd).await {
        assert_eq!(response.expect_status(200).json()["title"], "Untitled");
    }
    let runs = |process: &Process| process.log().matches("loading album").count();
    assert_eq!(processes.iter().map(runs).sum::<usize>(), 1);

    let patch = request("PATCH", "/albums/1").body("Blue Train");
    patch.send(addresses[0]).await.expect_confirmed_write();
    assert_eq!(get("/albums/1").send(addresses[1]).await.json()["title"], "Blue Train");
}

#[tokio::test]
async fn a_handler_that_panics_fails_its_waiters_everywhere_and_leaves_no_lock() {
    let (redis, gate, runs) =
        (Redis::start().await, Gate::default(), Arc::new(AtomicUsize::new(0)));
    let handler = {
        let (gate, runs) = (gate.clone(), runs.clone());
        async move || {
            gate.pass().await;
            assert!(runs.fetch_add(1, Ordering::Relaxed) > 0, "the first run panics");
            "soup"
        }
    };
    let app = Router::new().route("/menu", axum::routing::get(handler));
    let (a, b) = (Application::start(&redis, &app).await, Application::start(&redis, &app).await);
    let mut clients = vec![get("/menu").spawn(a.address), get("/menu").spawn(a.address)];
    gate.reached().await;
    clients.push(get("/menu").spawn(b.address));
    a.until_metric("herdgate_waiting_requests 2").await;
    b.until_metric("herdgate_remote_waits 1").await;
    redis.only_lock().await;

    gate.open();
    for response in join_all(clients).await {
        response.expect_problem(502);
    }
    assert_eq!((runs.load(Ordering::Relaxed), redis.locks().await.len()), (1, 0));
    get("/menu").send(b.address).await.expect_body("soup").expect_stored();
}

#[tokio::test]
async fn a_purge_in_code_reaches_the_other_application_and_says_whether_it_has() {
    let mut redis = Redis::start().await;
    let app = Router::new().route("/menu", axum::routing::get(async || "soup"));
    let (a, b) = (Application::start(&redis, &app).await, Application::start(&redis, &app).await);
    get("/menu").send(a.address).await.expect_stored();
    get("/menu").send(b.address).await.expect_hit_in("l2");
    assert!(a.cache.purge_tags(["menus"]).await);
    get("/menu").send(b.address).await.expect_stored();

    redis.kill();
    assert!(!b.cache.purge_tags(["menus"]).await);
    get("/menu").send(b.address).await.expect_stored();
}

#[tokio::test]
async fn a_layer_that_is_dropped_leaves_the_fleet_and_closes_its_connections() {
    let redis = Redis::start().await;
    let before = redis.connections().await;
    let cache = cache_on(&redis).await;
    redis.until_members(1).await;
    drop(cache);
    redis.until_members(0).await;
    until("its connections to close", async || redis.connections().await == before).await;
}

#[tokio::test]
async fn a_busy_runtime_is_not_taken_for_a_silent_redis() {
    let redis = Redis::start().await;
    let application = Application::start(&redis, &Router::new()).await;

    // Each turn of the runtime takes twice `redis.timeout`, while the heartbeats go on.
    let work = || async {
        for _ in 0..6 {
            std::thread::sleep(std::time::Duration::from_millis(1));
            tokio::task::yield_now().await;
        }
    };
    join_all((0..500).map(|_| tokio::spawn(work()))).await;

    let metrics = get("/admin/metrics").send(application.address).await.text();
    let errors = metrics.lines().find(|line| line.starts_with("herdgate_redis_errors_total"));
    assert_eq!(errors, Some("herdgate_redis_errors_total 0"));
}
