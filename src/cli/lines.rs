//! Lists of one item a line, read as they arrive.

use std::io::{BufRead, BufReader, Read};

use tokio::sync::mpsc;

const MAX_LINE: u64 = 1 << 20;
const READ_AHEAD: usize = 1000;

/// An item with its line number.
pub type NumberedLine = (usize, Result<String, String>);
pub type LineReceiver = mpsc::Receiver<NumberedLine>;

/// Leaves out padding, blank lines and `#` comments.
pub fn read(source: impl Read + Send + 'static) -> LineReceiver {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    std::thread::spawn(move || {
        let mut source = BufReader::new(LineFeeds { source, after_return: false });
        for number in 1.. {
            let mut line = Vec::new();
            let item = match (&mut source).take(MAX_LINE).read_until(b'\n', &mut line) {
                Ok(0) => return,
                Ok(length) if length as u64 == MAX_LINE => {
                    source.skip_until(b'\n').ok();
                    Err("the line is over 1 MiB".into())
                }
                Ok(_) => str::from_utf8(&line).map_err(|_| "the line is not UTF-8".into()),
                Err(error) => {
                    sender.blocking_send((number, Err(error.to_string()))).ok();
                    return;
                }
            };
            let item = item.map(|line| without_comment(line).to_owned());
            if item.as_deref() == Ok("") {
                continue;
            }
            if sender.blocking_send((number, item)).is_err() {
                return;
            }
        }
    });
    receiver
}

fn without_comment(line: &str) -> &str {
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.starts_with('#') {
        return "";
    }
    // A JSON string may hold anything.
    if line.starts_with('{') {
        return line;
    }
    // Without white space around it, a `#` may begin a URL's fragment or a tag.
    let comment = [" # ", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
    match comment {
        Some(start) => line[..start].trim_end(),
        None => line,
    }
}

/// Turns CR and CRLF into LF, without waiting for what follows a CR.
struct LineFeeds<R> {
    source: R,
    after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let length = self.source.read(buffer)?;
            let mut kept = 0;
            for index in 0..length {
                let byte = buffer[index];
                let ends_crlf = self.after_return && byte == b'\n';
                self.after_return = byte == b'\r';
                if !ends_crlf {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}
