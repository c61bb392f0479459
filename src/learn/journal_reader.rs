//! Reads journal files: once as they stand, and after that merged by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use http::{Method, StatusCode};
use serde_json::Value;

use super::recorded;
use crate::journal::{Gap, HitCount, JournalExchange, JournalRow, RunHeader, VERSION};

const MAX_LINE: u64 = 1 << 20;
const BUFFER: usize = 32 << 10;

/// Called with a number of bytes each time that more of a journal has been read.
pub type OnProgress<'a> = &'a (dyn Fn(u64) + Sync);

pub enum JournalLine {
    Header(RunHeader),
    Gap(Gap),
    Exchange(Box<JournalExchange>),
    Row(Box<JournalRow>),
    Hits(HitCount),
}

/// One run of one instance: the lines after a header.
pub struct Run {
    file: Arc<File>,
    bytes: Range<u64>,
    pub header: RunHeader,
    /// The end of its latest request.
    pub last: u64,
}

/// Calls `visit` with each line but the headers, and returns the file's runs.
pub fn scan(
    path: &Path,
    warnings: &mut Vec<String>,
    progress: OnProgress,
    mut visit: impl FnMut(JournalLine),
) -> Result<Vec<Run>, String> {
    let name = path.display();
    let file = Arc::new(File::open(path).map_err(|error| format!("{name}: {error}"))?);
    let size = match file.metadata() {
        Ok(metadata) if metadata.is_file() => metadata.len(),
        _ => return Err(format!("{name}: a journal is read more than once, so it must be a file")),
    };
    let mut lines = LineReader::new(&file, 0..size, progress);
    let mut runs: Vec<Run> = Vec::new();
    // The number of the previous line, if it was cut off. That is harmless only at the end of a run.
    let mut cut_off: Option<usize> = None;
    loop {
        let line = lines.next().map_err(|error| format!("{name}:{}: {error}", lines.number))?;
        if let Some(number) = cut_off.take() {
            if !matches!(line, None | Some(Ok(JournalLine::Header(_)))) {
                return Err(format!("{name}:{number}: this line is cut off; remove it"));
            }
            warnings.push(format!(
                "{name}:{number}: the last line of a recording is cut off, and is passed over"
            ));
            if let Some(run) = runs.last() {
                visit(JournalLine::Gap(Gap { dropped: 1, at: run.last, us: 0 }));
            }
        }
        match (line, runs.last_mut()) {
            (None, _) => return Ok(runs),
            (Some(Ok(JournalLine::Header(header))), _) if is_known(header.journal.into()) => {
                let bytes = lines.offset..lines.offset;
                runs.push(Run { file: file.clone(), bytes, last: header.at, header });
            }
            (Some(Err(error)), _) if error.is_eof() => cut_off = Some(lines.number),
            (Some(Ok(JournalLine::Exchange(exchange))), _) if !is_http(&exchange) => {
                let cause = "its method, host, URL or status is not valid";
                return Err(format!(
                    "{name}:{}: this is not a line of a journal: {cause}",
                    lines.number
                ));
            }
            (Some(Ok(line)), Some(run)) if !matches!(line, JournalLine::Header(_)) => {
                if let JournalLine::Exchange(exchange) = &line {
                    run.last = run.last.max(exchange.end());
                }
                run.bytes.end = lines.offset;
                visit(line);
            }
            (Some(line), run) => {
                let complaint = complaint(line, &lines.text, run.is_some());
                return Err(format!("{name}:{}: {complaint}", lines.number));
            }
        }
    }
}

fn is_known(version: u64) -> bool {
    (1..=VERSION.into()).contains(&version)
}

fn is_http(exchange: &JournalExchange) -> bool {
    exchange.method.parse::<Method>().is_ok()
        && StatusCode::from_u16(exchange.status).is_ok()
        && recorded::target_of(exchange).is_some()
}

fn complaint(line: serde_json::Result<JournalLine>, text: &[u8], is_in_run: bool) -> String {
    let version =
        serde_json::from_slice::<Value>(text).ok().and_then(|line| line["journal"].as_u64());
    match (version, line) {
        (Some(version), _) if !is_known(version) => {
            format!(
                "this journal has format {version}, and this herdgate reads formats up to {VERSION}; upgrade it"
            )
        }
        (_, Err(error)) if is_in_run => {
            // serde's own message quotes values, and a file given by mistake may hold secrets.
            let cause =
                if error.is_data() { "a member is missing or wrong" } else { "it is not JSON" };
            format!("this is not a line of a journal: {cause}, at column {}", error.column())
        }
        _ => "a journal begins with the header that `herdgate serve` writes".into(),
    }
}

/// Calls `visit` with the requests of all runs, roughly in the order in which they ended, each with
/// its run's index.
pub fn merge(
    runs: &[Run],
    progress: OnProgress,
    mut visit: impl FnMut(usize, Box<JournalExchange>),
) -> Result<(), String> {
    // Each open run's reader and next request. A run is opened when the merge reaches its start.
    let mut open: Vec<Option<(LineReader, Box<JournalExchange>)>> =
        runs.iter().map(|_| None).collect();
    let mut due: BinaryHeap<_> =
        runs.iter().enumerate().map(|(index, run)| Reverse((run.header.at, index))).collect();
    while let Some(Reverse((_, index))) = due.pop() {
        let mut lines = match open[index].take() {
            Some((lines, exchange)) => {
                visit(index, exchange);
                lines
            }
            None => LineReader::new(&runs[index].file, runs[index].bytes.clone(), progress),
        };
        while let Some(line) = lines.next().map_err(|error| error.to_string())? {
            let line = line.map_err(|_| "a journal has changed while it was read")?;
            if let JournalLine::Exchange(next) = line {
                due.push(Reverse((next.end(), index)));
                open[index] = Some((lines, next));
                break;
            }
        }
    }
    Ok(())
}

struct LineReader<'a> {
    reader: BufReader<Slice<'a>>,
    text: Vec<u8>,
    number: usize,
    /// Where the next line begins.
    offset: u64,
}

impl<'a> LineReader<'a> {
    fn new(file: &'a File, bytes: Range<u64>, progress: OnProgress<'a>) -> Self {
        let offset = bytes.start;
        let reader = BufReader::with_capacity(BUFFER, Slice { file, bytes, progress });
        Self { reader, text: Vec::new(), number: 0, offset }
    }

    /// The next line that is not blank.
    fn next(&mut self) -> io::Result<Option<serde_json::Result<JournalLine>>> {
        loop {
            self.text.clear();
            self.number += 1;
            let length =
                (&mut self.reader).take(MAX_LINE).read_until(b'\n', &mut self.text)? as u64;
            self.offset += length;
            let text = self.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.text);
            let text = text.trim_ascii();
            if length == 0 {
                return Ok(None);
            }
            if length == MAX_LINE {
                return Err(io::Error::other("this line is over 1 MiB"));
            }
            if !text.is_empty() {
                return Ok(Some(parse(text)));
            }
        }
    }
}

/// If the text is no kind of line, the error says why it is not an exchange.
fn parse(text: &[u8]) -> serde_json::Result<JournalLine> {
    let error = match serde_json::from_slice(text) {
        Ok(exchange) => return Ok(JournalLine::Exchange(exchange)),
        Err(error) => error,
    };
    if let Ok(row) = serde_json::from_slice(text) {
        return Ok(JournalLine::Row(row));
    }
    if let Ok(count) = serde_json::from_slice(text) {
        return Ok(JournalLine::Hits(count));
    }
    if let Ok(header) = serde_json::from_slice(text) {
        return Ok(JournalLine::Header(header));
    }
    serde_json::from_slice(text).map(JournalLine::Gap).map_err(|_| error)
}

/// A part of a file, so that many runs share one descriptor.
struct Slice<'a> {
    file: &'a File,
    bytes: Range<u64>,
    progress: OnProgress<'a>,
}

impl Read for Slice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.bytes.end - self.bytes.start).unwrap_or(usize::MAX);
        let room = left.min(buffer.len());
        let length = self.file.read_at(&mut buffer[..room], self.bytes.start)?;
        self.bytes.start += length as u64;
        (self.progress)(length as u64);
        Ok(length)
    }
}
