//! Lists of one item a line, read as they arrive.

use std::io::{BufRead, BufReader, Read};

use tokio::sync::mpsc;

const MAX_LINE: u64 = 1 << 20;
const READ_AHEAD: usize = 1000;

/// Each item with its line number, without padding, blank lines and `#` comments.
pub fn read(source: impl Read + Send + 'static) -> mpsc::Receiver<(usize, Result<String, String>)> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    std::thread::spawn(move || {
        let mut source = BufReader::new(source);
        for number in 1.. {
            let mut line = Vec::new();
            let item = match (&mut source).take(MAX_LINE).read_until(b'\n', &mut line) {
                Ok(0) => return,
                Ok(length) if length as u64 == MAX_LINE => {
                    source.skip_until(b'\n').ok();
                    Err("the line is over 1 MiB".into())
                }
                Ok(_) => str::from_utf8(&line).map_err(|_| "the line is not UTF-8".into()),
                Err(error) => return drop(sender.blocking_send((number, Err(error.to_string())))),
            };
            match item.map(|item| item.trim_start_matches('\u{feff}').trim().to_owned()) {
                Ok(item) if item.is_empty() || item.starts_with('#') => {}
                item => {
                    if sender.blocking_send((number, item)).is_err() {
                        return;
                    }
                }
            }
        }
    });
    receiver
}
