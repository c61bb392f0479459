//! `herdgate serve`: from flags or a file to settings.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use http::uri::Scheme;

use super::{Failure, process};
use crate::config::values::{Address, ConfigDuration, OneOrMore, OriginUrl};
use crate::config::{ConfigFile, File, Overrides, Settings, file};
use crate::pattern::Pattern;

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub struct Arguments {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", group = "source", conflicts_with = "ttl")]
    config: Option<PathBuf>,
    /// Run without a file, in front of this origin
    #[arg(long, value_name = "URL", group = "source")]
    upstream: Option<OriginUrl>,
    /// How long to keep responses for which the origin states no lifetime
    #[arg(long, value_name = "DURATION")]
    ttl: Option<ConfigDuration>,
    /// Cache nothing, and append each request to this journal, for `replay` and `learn`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

/// They win over a file, and stand in for one with `serve --upstream` and `demo`.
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
    fn overrides(&self) -> Result<Overrides, Failure> {
        let redis = self.redis.as_deref().map(str::parse).transpose();
        let redis = redis.map_err(|hint| format!("--redis: {hint}"))?;
        Ok(Overrides { listen: self.listen, admin_listen: self.admin_listen, redis })
    }

    /// For settings that are not from a file.
    pub fn apply(self, mut file: File) -> Result<Settings, Failure> {
        self.overrides()?.apply(&mut file);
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
        Ok(Settings::from_flags(file)?)
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { config, upstream, ttl, record, flags } = arguments;
    let overrides = flags.overrides()?;
    let file = config.map(|path| ConfigFile { path, overrides });
    let settings = match &file {
        Some(file) => file.load()?,
        None => flags.apply(in_front_of(upstream, ttl))?,
    };
    process::run(settings.server.threads, process::serve(settings, file, record, |_, _| {}))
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
