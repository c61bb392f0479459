//! `herdgate reload`. Unlike SIGHUP, it tells whether the file was taken.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use super::remote::Remote;
use super::serve::Flags;
use super::{CliError, print};
use crate::config::ConfigFile;

#[derive(Args)]
pub struct ReloadArguments {
    /// Take the admin API's token from this configuration, and its address unless --admin gives one
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(
    ReloadArguments { config, mut remote }: ReloadArguments,
) -> Result<ExitCode, CliError> {
    if let Some(path) = config {
        let mut file = ConfigFile::from(path);
        let flags = Flags::default().or_variables(&file.text()?)?;
        file.overrides = flags.overrides()?;
        remote.aim_at(&file.load()?.admin)?;
    }
    let (_, reply) = remote.post("/reload", &json!({})).await?;
    Ok(if remote.json { print(reply) } else { print("reloaded") })
}
