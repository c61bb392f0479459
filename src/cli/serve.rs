//! `herdgate serve`: start, run until a signal, drain.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use http::uri::Scheme;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use super::Failure;
use crate::config::values::{Address, OneOrMore, OriginUrl, Span};
use crate::config::{File, Settings, file};
use crate::pattern::Pattern;
use crate::proxy::{self, Listener, Shutdown};
use crate::runtime::Runtime;

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub struct Arguments {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", group = "source", conflicts_with_all = ["ttl", "listen", "admin_listen", "redis"])]
    config: Option<PathBuf>,
    /// Run without a file, in front of this origin
    #[arg(long, value_name = "URL", group = "source")]
    upstream: Option<OriginUrl>,
    /// How long to keep responses for which the origin states no lifetime
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Span>,
    #[command(flatten)]
    flags: Flags,
}

/// What `serve --upstream` and `demo` take in place of a file.
#[derive(Args)]
pub struct Flags {
    /// Where the proxy listens [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Where the admin API listens [default: 127.0.0.1:9090, or any free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<Address>,
    /// Share one cache with the other instances that use this Redis
    // Read later: clap would repeat a bad value, password and all.
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

impl Flags {
    pub fn apply(self, mut file: File) -> Result<Settings, Failure> {
        file.server.listen = self.listen.unwrap_or(file.server.listen);
        // Trying a second instance should take no more than a second `--listen`.
        let usual = file.admin.listen;
        let is_free =
            || usual != file.server.listen && std::net::TcpListener::bind(usual.0).is_ok();
        file.admin.listen = self
            .admin_listen
            .unwrap_or_else(|| if is_free() { usual } else { Address::loopback(0) });
        file.admin.token = std::env::var("HERDGATE_ADMIN_TOKEN")
            .ok()
            .map(|token| token.trim().parse())
            .transpose()
            .map_err(|mend| format!("HERDGATE_ADMIN_TOKEN: {mend}"))?;
        if let Some(url) = self.redis {
            let url = url.parse().map_err(|mend| format!("--redis: {mend}"))?;
            file.redis = Some(file::Redis { url: Some(url), ..Default::default() });
        }
        Ok(Settings::from_flags(file)?)
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let settings = match (arguments.config, arguments.upstream) {
        (Some(path), _) => Settings::load(&path)?,
        (None, url) => arguments.flags.apply(in_front_of(url, arguments.ttl))?,
    };
    executor(settings.server.threads)?.block_on(serve(settings, |_, _| {}))
}

fn in_front_of(url: Option<OriginUrl>, ttl: Option<Span>) -> File {
    // The name is part of every key, so proxies for different origins can share one Redis.
    let name = url.as_ref().map(OriginUrl::to_string).unwrap_or_default();
    // An HTTPS origin is most likely someone's virtual host, which would not know the client's.
    let preserve_host = url.as_ref().is_some_and(|url| url.scheme == Scheme::HTTP);
    File {
        upstreams: [(
            name,
            file::Upstream {
                url: OneOrMore(url.into_iter().collect()),
                preserve_host,
                ..Default::default()
            },
        )]
        .into(),
        routes: vec![file::Route {
            path: OneOrMore(vec![Pattern::everything()]),
            ttl,
            ..Default::default()
        }],
        ..Default::default()
    }
}

pub fn executor(threads: Option<NonZeroUsize>) -> std::io::Result<tokio::runtime::Runtime> {
    let filter =
        EnvFilter::try_from_env("HERDGATE_LOG").unwrap_or_else(|_| EnvFilter::new("herdgate=info"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).init();
    let threads = threads.map_or_else(std::thread::available_parallelism, Ok)?;
    tokio::runtime::Builder::new_multi_thread().worker_threads(threads.get()).enable_all().build()
}

/// Calls `started` with the addresses of the proxy and the admin API.
pub async fn serve(
    mut settings: Settings,
    started: impl FnOnce(SocketAddr, SocketAddr),
) -> Result<ExitCode, Failure> {
    let stop = stop_signal()?;
    let bind = |address: Address| Listener::bind(address.0, settings.server.client_timeout.0);
    let (public, admin) = (bind(settings.server.listen)?, bind(settings.admin.listen)?);
    // With port 0, only now is it known what a bare path in `keep_warm` means.
    settings.server.listen = Address(public.address);
    let grace = settings.server.shutdown_grace.0;
    let runtime = Runtime::start(settings).await?;
    info!(proxy = %public.address, admin = %admin.address, "listening");
    started(public.address, admin.address);

    let shutdown = Shutdown::default();
    tokio::spawn(admin.serve_router(crate::admin::router(runtime.clone()), shutdown.clone()));
    tokio::spawn(proxy::serve(public, runtime.clone(), shutdown.clone()));

    stop.await;
    info!("stopping");
    shutdown.begun.cancel();
    shutdown.connections.close();
    let drained = async {
        shutdown.connections.wait().await;
        runtime.cache.tasks.close();
        runtime.cache.tasks.wait().await;
    };
    if tokio::time::timeout(grace, drained).await.is_err() {
        warn!(
            connections = shutdown.connections.len(),
            "shutdown_grace is over; closing what is left"
        );
    }
    runtime.cache.fleet.leave().await;
    Ok(ExitCode::SUCCESS)
}

/// Listens from the moment of the call, not from the first poll.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
