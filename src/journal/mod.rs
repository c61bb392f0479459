//! The traffic journal that `serve --record` and `[journal]` write. `learn` reads it.
//!
//! A request only copies what passes (`Recording`). The `Writer`'s thread makes the lines.

mod digester;
mod files;
mod ids;
mod last_replies;
mod line;
mod personal;
mod recorder;
mod recording;
mod scribe;
mod writer;

pub use files::older_half;
pub use ids::{IN_REPLIES, is_id_name};
pub use last_replies::{HEADER, MAX_FIELDS, WHOLE_BODY};
pub use line::{Changed, Gap, HitCount, JournalExchange, JournalRow, RunHeader, VERSION};
pub use personal::split_extension;
pub use recorder::Recorder;
pub use recording::Recording;
