//! The traffic journal that `serve --record` writes. `learn` reads it.

mod changed_fields;
mod digester;
mod line;
mod recorder;
mod recording;
mod writer;

pub use line::{Gap, JournalExchange, RunHeader, VERSION};
pub use recorder::Recorder;
pub use recording::Recording;
