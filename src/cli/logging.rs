//! Where diagnostics and spans go.

use std::io::{IsTerminal, Write};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::warn;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use super::{CliError, otlp};
use crate::config::file::Telemetry;
use crate::config::values::LogFormat;

const MAX_LINES_QUEUED: usize = 16_384;
const USUAL_FILTER: &str = "herdgate=info,opentelemetry=warn";

/// Sends what is still queued when it is dropped.
pub struct Logging {
    traces: Option<SdkTracerProvider>,
    _lines: WorkerGuard,
}

pub fn start(format: LogFormat, telemetry: &Telemetry) -> Result<Logging, CliError> {
    let (out, lines) = never_blocking(std::io::stderr());
    // Spans are at the debug level, and are logged with their duration as they close.
    let log = tracing_subscriber::fmt::layer().with_span_events(FmtSpan::CLOSE);
    let log = log.with_target(false).with_writer(out);
    let log = match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let filter =
        EnvFilter::try_from_env("HERDGATE_LOG").unwrap_or_else(|_| EnvFilter::new(USUAL_FILTER));

    let (traces, problem) = match otlp::provider(telemetry) {
        Ok(traces) => (traces, None),
        // `OTEL_*` variables may be meant for other programs on the machine, so a bad one is not fatal.
        Err(problem) if telemetry.otlp_endpoint.is_none() => (None, Some(problem)),
        Err(problem) => return Err(problem),
    };
    let export = traces.as_ref().map(|traces| {
        let layer = tracing_opentelemetry::layer().with_tracer(traces.tracer("herdgate"));
        layer
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
    });
    // The filter goes around the `Option`, since a bare `None` layer asks for every span.
    let level = if traces.is_some() { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let ours = filter_fn(move |site| {
        site.is_span() && site.target().starts_with("herdgate") && *site.level() <= level
    });
    let export = export.with_filter(ours.with_max_level_hint(level));
    tracing_subscriber::registry().with(log.with_filter(filter)).with(export).init();
    if let Some(problem) = problem {
        warn!(%problem, "traces are off");
    }
    Ok(Logging { traces, _lines: lines })
}

impl Drop for Logging {
    fn drop(&mut self) {
        if let Some(traces) = &self.traces {
            traces.shutdown().ok();
        }
    }
}

/// Drops lines while their reader is too slow.
pub fn never_blocking(out: impl Write + Send + 'static) -> (NonBlocking, WorkerGuard) {
    NonBlockingBuilder::default().buffered_lines_limit(MAX_LINES_QUEUED).finish(out)
}
