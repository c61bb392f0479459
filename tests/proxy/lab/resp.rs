//! Just enough RESP3 to find where a frame ends and whether it is a published message.

/// The length of the first frame, or `None` if it has not all arrived.
pub fn frame_length(bytes: &[u8]) -> Option<usize> {
    let line_end = bytes.windows(2).position(|pair| pair == b"\r\n")?;
    let mut length = line_end + 2;
    // A negative count stands for null, and nothing follows it.
    let count = str::from_utf8(&bytes[1..line_end]).ok().and_then(|n| n.parse::<usize>().ok());
    let children = match (bytes[0], count) {
        (b'$' | b'=' | b'!', Some(size)) => {
            length += size + 2;
            0
        }
        (b'*' | b'~' | b'>', Some(items)) => items,
        (b'%' | b'|', Some(pairs)) => pairs * 2,
        _ => 0,
    };
    for _ in 0..children {
        length += frame_length(&bytes[length..])?;
    }
    (length <= bytes.len()).then_some(length)
}

/// The reply to `SUBSCRIBE` is a push too, but not a message.
pub fn is_published_message(frame: &[u8]) -> bool {
    frame.starts_with(b">3\r\n$7\r\nmessage\r\n") || frame.starts_with(b">3\r\n$8\r\nsmessage\r\n")
}
