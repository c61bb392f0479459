//! One herdgate instance: a real process, seen only through its two ports and its log.

use std::net::SocketAddr;
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::client::{Download, send_raw};
use super::process::Process;
use super::relay::Relay;
use super::wait::poll;
use super::{Pending, Request, Response, get, purge};

/// The binary under test, shielded from the developer's own settings.
pub fn herdgate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_herdgate"));
    for (name, _) in std::env::vars_os() {
        if name == "RUST_LOG" || name.to_string_lossy().starts_with("HERDGATE_") {
            command.env_remove(name);
        }
    }
    command
}

pub struct Node {
    name: String,
    command: Command,
    process: Process,
    proxy: SocketAddr,
    admin: SocketAddr,
    link: Option<Relay>,
    config: Option<NamedTempFile>,
}

impl Node {
    /// Runs `herdgate` with these arguments, on free ports.
    pub async fn run(arguments: &[&str]) -> Self {
        let mut command = herdgate();
        command.args(arguments).args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        Self::launch("herdgate", command).await
    }

    pub(super) async fn serve(
        name: &str,
        mut command: Command,
        config: &toml::Table,
        link: Option<Relay>,
    ) -> Self {
        let file = NamedTempFile::with_suffix(".toml").unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        command.args(["serve", "--config"]).arg(file.path());
        Self { link, config: Some(file), ..Self::launch(name, command).await }
    }

    async fn launch(name: &str, mut command: Command) -> Self {
        let (process, proxy, admin) = start(name, &mut command).await;
        Self { name: name.to_owned(), command, process, proxy, admin, link: None, config: None }
    }

    pub fn pause(&self) {
        self.process.pause();
    }

    pub fn resume(&self) {
        self.process.resume();
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit().await
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.process.exit().await
    }

    /// Merges TOML into its file, without telling it.
    pub fn edit(&self, overrides: &str) {
        let file = self.config.as_ref().unwrap();
        let mut config = std::fs::read_to_string(file).unwrap().parse().unwrap();
        super::merge(&mut config, overrides);
        std::fs::write(file, config.to_string()).unwrap();
    }

    pub async fn reload(&self, overrides: &str) -> Response {
        self.edit(overrides);
        self.admin(super::admin_post("/reload", &Value::Null)).await
    }

    /// Runs a command against its admin API, and returns what that prints.
    pub async fn command(&self, arguments: &[&str]) -> String {
        let mut command = herdgate();
        command.args(arguments).env("HERDGATE_ADMIN", format!("http://{}", self.admin));
        let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Brings it back with an empty L1, on new ports.
    pub async fn restart(&mut self) {
        self.kill();
        (self.process, self.proxy, self.admin) = start(&self.name, &mut self.command).await;
    }

    pub fn proxy_address(&self) -> SocketAddr {
        self.proxy
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        self.process.peak_memory()
    }

    /// Its link to Redis.
    pub fn link(&self) -> &Relay {
        self.link.as_ref().expect("build the lab with `relayed()`")
    }

    /// Ends any fault on its link.
    pub fn restore_link(&self) {
        self.link.iter().for_each(Relay::restore);
    }

    pub async fn get(&self, target: &str) -> Response {
        self.send(get(target)).await
    }

    pub async fn send(&self, request: Request) -> Response {
        request.send(self.proxy).await
    }

    pub fn spawn_get(&self, target: &str) -> Pending {
        self.spawn(get(target))
    }

    pub fn spawn(&self, request: Request) -> Pending {
        request.spawn(self.proxy)
    }

    /// Returns as soon as the response's head has arrived.
    pub async fn open(&self, request: Request) -> Download {
        request.open(self.proxy).await
    }

    pub async fn send_raw(&self, bytes: impl AsRef<[u8]>) -> String {
        send_raw(self.proxy, bytes.as_ref()).await
    }

    /// Repeats a GET until `condition` holds of the response: the way to let a lifetime pass.
    pub async fn get_until(&self, target: &str, condition: impl Fn(&Response) -> bool) -> Response {
        poll(&format!("{target} to change"), async || {
            let response = self.get(target).await;
            if condition(&response) {
                Ok(response)
            } else {
                Err(format!("the last response was {response}"))
            }
        })
        .await
    }

    pub async fn admin(&self, request: Request) -> Response {
        request.header("Host", &self.admin.to_string()).send(self.admin).await
    }

    pub async fn status(&self) -> Value {
        self.admin(get("/status")).await.expect_status(200).json()
    }

    /// Waits until both `/status` and the log warn of `topic`.
    pub async fn until_warned(&self, topic: &str) {
        poll(&format!("{} to warn of `{topic}`", self.name), async || {
            let warnings = self.status().await["warnings"].to_string();
            (warnings.contains(topic) && self.log().contains(topic)).then_some(()).ok_or(warnings)
        })
        .await;
    }

    /// Repeats a purge of `target`, for a fleet that may still be recovering.
    pub async fn purge_until_confirmed(&self, target: &str) {
        super::until(&format!("a purge of {target} to be confirmed"), async || {
            self.purge(serde_json::json!({ "urls": [target] })).await.status() == 200
        })
        .await;
    }

    pub async fn purge(&self, order: Value) -> Response {
        self.admin(purge(&order)).await
    }

    /// The sum of the samples of `name`, or of `name{label="value"}`. No sample counts as zero.
    pub async fn metric(&self, series: &str) -> usize {
        let (name, label) = split_labels(series);
        let metrics = self.admin(get("/metrics")).await.expect_status(200).text();
        metrics
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(sample, _)| {
                let (sample_name, labels) = split_labels(sample);
                sample_name == name && labels.contains(label)
            })
            .map(|(_, value)| value.parse::<usize>().unwrap())
            .sum()
    }

    pub async fn until_metric(&self, series: &str, expected: usize) {
        poll(&format!("{series} to be {expected} on {}", self.name), async || {
            let value = self.metric(series).await;
            (value == expected).then_some(()).ok_or_else(|| format!("it is {value}"))
        })
        .await;
    }

    /// Waits until this many of its clients are waiting for a fetch, the leader's included.
    pub async fn until_waiting(&self, clients: usize) {
        self.until_metric("herdgate_waiting_requests", clients).await;
    }

    /// Waits until this many of its flights have found their lock held by another instance.
    pub async fn until_remote_waits(&self, flights: usize) {
        self.until_metric("herdgate_remote_waits", flights).await;
    }

    /// `status` is `ready` or `degraded`. `/readyz` must answer 200 to both, and 503 to any other.
    pub async fn until_status(&self, status: &str) {
        poll(&format!("{} to be {status}", self.name), async || {
            let response = self.admin(get("/readyz")).await;
            let body = response.json();
            response.expect_status(
                if body["status"] == "starting" || body["status"] == "stopping" {
                    503
                } else {
                    200
                },
            );
            (body["status"] == status).then_some(()).ok_or_else(|| format!("it says {body}"))
        })
        .await;
    }
}

/// Returns the process with its proxy and admin addresses.
async fn start(name: &str, command: &mut Command) -> (Process, SocketAddr, SocketAddr) {
    let mut process = Process::spawn(name, command).unwrap();
    let Some(line) = process.line_with("listening proxy=").await else {
        panic!("{name} exited before it listened");
    };
    let address = |field| {
        let value = line.split_whitespace().find_map(|word| word.strip_prefix(field));
        value.unwrap().parse().unwrap()
    };
    (process, address("proxy="), address("admin="))
}

fn split_labels(series: &str) -> (&str, &str) {
    series.trim_end_matches('}').split_once('{').unwrap_or((series, ""))
}
