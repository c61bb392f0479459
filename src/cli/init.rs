//! `herdgate init`.

use std::io::Read;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::{CliError, caution, print};
use crate::config::values::{DatabaseUrl, OriginUrl, Url};
use crate::learn::{Api, starter};
use crate::origin::Download;

const MAX_DOCUMENT: usize = 64 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct InitArguments {
    /// The origin
    #[arg(long, value_name = "URL")]
    upstream: OriginUrl,
    /// Its Swagger 2.0 or OpenAPI 3 document, in JSON or YAML
    #[arg(long, value_name = "FILE|URL")]
    openapi: Option<String>,
    /// The PostgreSQL, MySQL or MariaDB database that it reads, or '${VARIABLE}'
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Store replies, for each user, even if they say private, no-store or no-cache
    #[arg(long)]
    ignore_origin: bool,
}

pub fn run(
    InitArguments { upstream, openapi, database, ignore_origin }: InitArguments,
) -> Result<ExitCode, CliError> {
    let database = database.as_deref().map(str::trim);
    // Not left to clap, whose message would repeat the password.
    if let Some(url) = database.filter(|url| !url.contains("${")) {
        url.parse::<DatabaseUrl>().map_err(|cause| format!("--database: {cause}"))?;
    }
    let api = match openapi {
        Some(source) => {
            // The message leaves out the query, which may hold an API key.
            let shown = source.split('?').next().unwrap_or_default();
            load(&source, &upstream).map_err(|cause| format!("{shown}: {cause}"))?
        }
        None => Api::default(),
    };
    if api.skipped > 0 {
        caution(format_args!(
            "{} paths cannot be written as routes, so the last route takes them",
            api.skipped
        ));
    }
    Ok(print(starter(&upstream, &api, ignore_origin, database).trim_end()))
}

fn load(source: &str, upstream: &OriginUrl) -> Result<Api, CliError> {
    let (place, bytes) = read(source)?;
    Ok(Api::parse(&String::from_utf8_lossy(&bytes), &place, &upstream.base)?)
}

/// Also returns the path that the document was served from. A file counts as being at the root.
fn read(source: &str) -> Result<(String, Vec<u8>), CliError> {
    if source.contains("://") {
        let Url(url) = source.parse()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let download =
            Download::following_redirects(url.to_string().parse()?, MAX_DOCUMENT, TIME_LIMIT);
        let (url, body) = runtime.block_on(download)?;
        return Ok((url.path().into(), body.into()));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(source)?.take(MAX_DOCUMENT as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_DOCUMENT {
        return Err("it is over 64 MiB".into());
    }
    Ok(("/".into(), bytes))
}
