//! `herdgate serve`: from flags or a file to settings.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use http::uri::Scheme;

use super::{Failure, process};
use crate::config::values::{Address, ConfigDuration, OneOrMore, OriginUrl};
use crate::config::{File, Settings, file};
use crate::pattern::Pattern;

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
    ttl: Option<ConfigDuration>,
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
            .map_err(|hint| format!("HERDGATE_ADMIN_TOKEN: {hint}"))?;
        if let Some(url) = self.redis {
            let url = url.parse().map_err(|hint| format!("--redis: {hint}"))?;
            file.redis = Some(file::Redis { url: Some(url), ..Default::default() });
        }
        Ok(Settings::from_flags(file)?)
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let settings = match (&arguments.config, arguments.upstream) {
        (Some(path), _) => Settings::load(path)?,
        (None, url) => arguments.flags.apply(in_front_of(url, arguments.ttl))?,
    };
    process::run(settings.server.threads, process::serve(settings, arguments.config, |_, _| {}))
}

fn in_front_of(url: Option<OriginUrl>, ttl: Option<ConfigDuration>) -> File {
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
