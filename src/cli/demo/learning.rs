//! `herdgate demo --learn`: the four commands of the guide, on the built-in backend and made-up traffic.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use http::Request;
use http::header::{CONTENT_TYPE, HOST};

use crate::cli::replay::table;
use crate::cli::{CliError, say};
use crate::config::ConfigFile;
use crate::journal::Recorder;
use crate::learn::{self, Api};
use crate::route::Peer;
use crate::service::{Arrival, Environment, Instance};

const REQUESTS: usize = 1000;

pub async fn run(backend: SocketAddr) -> Result<ExitCode, CliError> {
    let folder = std::env::temp_dir().join(format!("herdgate-demo-{:08x}", fastrand::u32(..)));
    std::fs::create_dir(&folder)?;
    let save = |name: &str, text: &str| {
        std::fs::write(folder.join(name), text).map(|()| ConfigFile::from(folder.join(name)))
    };
    let upstream = format!("http://{backend}");
    let journals = [folder.join("traffic.jsonl")];

    say(format_args!("$ herdgate init --upstream {upstream} > first.toml"));
    let text = learn::starter(&upstream.parse()?, &Api::default(), false, None);
    let first = save("first.toml", &text)?;
    say(format_args!(
        "$ herdgate serve --config first.toml --record traffic.jsonl    # {REQUESTS} made-up requests"
    ));
    record(&first, &journals[0]).await?;
    say("$ herdgate learn --config first.toml traffic.jsonl > learnt.toml\n");
    let learn::Lesson { text: learnt, summary, .. } =
        learn::learn(&first, &journals, false, &|_| {})?;
    say(&learnt[learnt.find("# learnt").unwrap_or_default()..]);
    say(format_args!("{}\n", summary.join("\n")));

    let naive = save("naive.toml", &text.replace("invalidates =", "invalidates = [] #"))?;
    replay("A write purges only its own path, as in most caches.", &naive, &journals)?;
    replay("Any write purges everything.", &first, &journals)?;
    replay("The learnt rules.", &save("learnt.toml", &learnt)?, &journals)?;
    say(format_args!("The files are in {}", folder.display()));
    Ok(ExitCode::SUCCESS)
}

fn replay(about: &str, file: &ConfigFile, journals: &[PathBuf]) -> Result<(), CliError> {
    let name = file.path.file_name().unwrap_or_default();
    let report = learn::replay(&file.load()?, journals, &|_| {})?;
    say(format_args!(
        "# {about}\n$ herdgate replay --config {} traffic.jsonl\n{}\n",
        name.display(),
        table(&report)?
    ));
    Ok(())
}

async fn record(config: &ConfigFile, journal: &Path) -> Result<(), CliError> {
    let recorder = Arc::new(Recorder::of_every_read(journal)?);
    let instance =
        Instance::start(config.load()?, None, Environment::recording(recorder.clone())).await?;
    let pipeline = instance.pipeline.load_full();
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..REQUESTS {
        let id = rng.u8(1..=5);
        let (method, path) = match rng.u8(..20) {
            0 => ("PATCH", format!("/albums/{id}")),
            1 if number % 3 == 0 => ("POST", "/albums".into()),
            1..5 => ("GET", "/albums".into()),
            5..10 => ("GET", format!("/albums/{id}")),
            10..15 => ("GET", format!("/albums/{id}/stats")),
            _ => ("GET", format!("/users/{id}")),
        };
        let body = if method == "GET" {
            Body::empty()
        } else {
            format!(r#"{{"title":"Take {number}"}}"#).into()
        };
        let request = Request::builder().method(method).uri(path).header(HOST, "localhost");
        let request = request.header(CONTENT_TYPE, "application/json").body(body)?;
        let peer = Peer { ip: [127, 0, 0, 1].into(), tls: false };
        let response = Arrival::new(request, pipeline.clone(), peer).handle().await;
        to_bytes(response.into_body(), usize::MAX).await?;
    }
    recorder.flush().await;
    Ok(())
}
