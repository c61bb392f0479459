//! `herdgate serve`: from flags or a file to settings.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use clap::Args;
use clap::error::ErrorKind;
use http::uri::Scheme;

use super::CliError;
use super::process::{self, Options};
use crate::config::values::{Address, ConfigDuration, OneOrMore, OriginUrl};
use crate::config::{ConfigFile, File, Overrides, Settings, file};
use crate::pattern::Pattern;

#[derive(Args)]
#[command(after_help = "Each flag has a variable: HERDGATE_CONFIG, HERDGATE_UPSTREAM, \
    HERDGATE_ADMIN_LISTEN and so on. A flag wins over its variable.")]
pub struct ServeArguments {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", conflicts_with_all = ["ttl", "upstream"])]
    config: Option<PathBuf>,
    /// Run without a file, in front of this origin
    #[arg(long, value_name = "URL")]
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
#[derive(Args, Default)]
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
    pub fn or_variables(self, config: &str) -> Result<Self, CliError> {
        Ok(Self {
            listen: or_variable(self.listen, "HERDGATE_LISTEN", config)?,
            admin_listen: or_variable(self.admin_listen, "HERDGATE_ADMIN_LISTEN", config)?,
            redis: or_variable(self.redis, "HERDGATE_REDIS", config)?,
        })
    }

    pub fn overrides(&self) -> Result<Overrides, CliError> {
        let redis = self.redis.as_deref().map(str::parse).transpose();
        let redis = redis.map_err(|hint| format!("--redis or HERDGATE_REDIS: {hint}"))?;
        Ok(Overrides { listen: self.listen, admin_listen: self.admin_listen, redis })
    }

    /// For settings that are not from a file.
    pub fn apply(self, mut file: File) -> Result<Settings, CliError> {
        self.overrides()?.apply(&mut file);
        // Trying a second instance should take no more than a second `--listen`.
        let usual = file.admin.listen;
        let is_free =
            || usual != file.server.listen && std::net::TcpListener::bind(usual.0).is_ok();
        file.admin.listen = match self.admin_listen {
            Some(given) => given,
            None if is_free() => usual,
            None => Address::loopback(0),
        };
        let token = std::env::var("HERDGATE_ADMIN_TOKEN").ok();
        let token = token.map(|token| token.trim().parse()).transpose();
        file.admin.token = token.map_err(|hint| format!("HERDGATE_ADMIN_TOKEN: {hint}"))?;
        Ok(Settings::from_flags(file)?)
    }
}

/// The flag, or else its variable. A variable that the configuration's text refers to is ignored,
/// because it may mean something else there.
fn or_variable<T>(flag: Option<T>, name: &str, config: &str) -> Result<Option<T>, CliError>
where
    T: FromStr<Err: Display>,
{
    let is_used_by_file = ["}", ":"].iter().any(|end| config.contains(&format!("${{{name}{end}")));
    match std::env::var(name) {
        Ok(text) if flag.is_none() && !is_used_by_file && !text.trim().is_empty() => {
            Ok(Some(text.trim().parse().map_err(|hint| format!("{name}: {hint}"))?))
        }
        _ => Ok(flag),
    }
}

/// The container image sets HERDGATE_CONFIG. If no file is mounted there, HERDGATE_UPSTREAM wins.
fn config_in_variable() -> Result<Option<PathBuf>, CliError> {
    let path: Option<PathBuf> = or_variable(None, "HERDGATE_CONFIG", "")?;
    Ok(path.filter(|path| path.exists() || std::env::var_os("HERDGATE_UPSTREAM").is_none()))
}

pub fn run(arguments: ServeArguments) -> Result<ExitCode, CliError> {
    let ServeArguments { mut config, upstream, ttl, record, flags } = arguments;
    if config.is_none() && upstream.is_none() && ttl.is_none() {
        config = config_in_variable()?;
    }
    let mut file = config.map(ConfigFile::from);
    let text = file.as_ref().map(ConfigFile::text).transpose()?.unwrap_or_default();
    let flags = flags.or_variables(&text)?;
    let record = or_variable(record, "HERDGATE_RECORD", &text)?;
    let settings = if let Some(file) = &mut file {
        file.overrides = flags.overrides()?;
        file.parse(&text)?
    } else if let Some(upstream) = or_variable(upstream, "HERDGATE_UPSTREAM", "")? {
        let ttl = or_variable(ttl, "HERDGATE_TTL", "")?;
        flags.apply(in_front_of(upstream, ttl))?
    } else {
        let message =
            "give --config FILE or --upstream URL, or set HERDGATE_CONFIG or HERDGATE_UPSTREAM\n";
        clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit()
    };
    let options = Options::of(&settings);
    process::run(options, process::serve(settings, file, record, |_, _| {}))
}

fn in_front_of(url: OriginUrl, ttl: Option<ConfigDuration>) -> File {
    // The name is part of every key, so proxies for different origins can share one Redis.
    let name = url.to_string();
    // An HTTPS origin is most likely a virtual host, which would not know the client's `Host`.
    let preserve_host = url.scheme == Scheme::HTTP;
    let upstream =
        file::Upstream { url: OneOrMore(vec![url]), preserve_host, ..Default::default() };
    let route =
        file::Route { path: OneOrMore(vec![Pattern::everything()]), ttl, ..Default::default() };
    File { upstreams: [(name, upstream)].into(), routes: vec![route], ..Default::default() }
}
