//! `herdgate demo`: the proxy in front of a built-in backend.

mod backend;
mod learning;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::serve::Flags;
use super::{CliError, process, say};
use crate::config::File;
use crate::config::values::Address;
use crate::server::{Listener, Shutdown};

const CONFIG: &str = include_str!("../../../config/demo.toml");

#[derive(Args)]
pub struct DemoArguments {
    #[command(flatten)]
    flags: Flags,
    /// Run the slow backend alone, at this address
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["listen", "admin_listen", "redis"])]
    backend_only: Option<Address>,
    /// Show `init`, `serve --record`, `learn` and `replay` on made-up traffic, and exit
    #[arg(long, conflicts_with_all = ["listen", "admin_listen", "redis", "backend_only"])]
    learn: bool,
}

pub fn run(arguments: DemoArguments) -> Result<ExitCode, CliError> {
    process::run(process::Options::default(), async {
        let listener = Listener::bind(arguments.backend_only.unwrap_or(Address::loopback(0)).0)?;
        let backend = listener.address;
        let delay = if arguments.learn { Duration::from_millis(1) } else { backend::DELAY };
        tokio::spawn(crate::server::serve_router(
            listener,
            backend::router(delay),
            Shutdown::default(),
        ));
        if arguments.learn {
            return learning::run(backend).await;
        }
        if arguments.backend_only.is_some() {
            let mut stop = process::Stop::listen()?;
            say(format_args!("The slow backend is at http://{backend}/albums/1"));
            stop.asked().await;
            return Ok(ExitCode::SUCCESS);
        }
        let variables = |name: &str| (name == "DEMO_BACKEND").then(|| format!("http://{backend}"));
        let settings = arguments.flags.apply(File::parse("demo.toml", CONFIG, &variables)?)?;
        process::serve(settings, None, None, |proxy, admin| suggest(proxy, admin, backend)).await
    })
}

fn suggest(proxy: SocketAddr, admin: SocketAddr, backend: SocketAddr) {
    let delay = backend::DELAY.as_millis();
    say(format_args!(
        "
herdgate is in front of a backend that takes {delay} ms over every answer. Try:

  curl -i http://{proxy}/albums/1      slow once, then from memory: see Cache-Status
  oha -n 10000 -c 200 http://{proxy}/albums/2
  curl http://{proxy}/album-page/3     four parts in two rounds, each cached by itself
  curl -X PATCH --json '{{\"title\":\"New\"}}' http://{proxy}/albums/3
  curl -i http://{proxy}/albums/999    no such id: refused without asking the backend
  curl http://{backend}/calls          how often the backend was asked
  herdgate explain --admin http://{admin} /albums/1 -H 'Cookie: cart=1'

The dashboard is at http://{admin}/
Ctrl-C stops it. `herdgate demo --learn` shows how it learns what a write changes."
    ));
}
