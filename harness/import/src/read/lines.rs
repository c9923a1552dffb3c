//! Bytes into lines of bounded length.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;

/// The rest of a longer line is skipped. The kernel's own limit is 1 KiB.
const LONGEST_LINE: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Unpacks gzip, and reads the text in the encoding that its byte-order mark names.
pub fn decode<'a>(mut input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let mut head = Vec::new();
    input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut head)?;
    let is_packed = head == GZIP_MAGIC;
    let whole = io::Cursor::new(head).chain(input);
    let bytes: Box<dyn Read> =
        if is_packed { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
    Ok(BufReader::with_capacity(LONGEST_LINE, DecodeReaderBytes::new(bytes)))
}

/// Lines end in LF, CRLF or CR.
pub fn for_each(mut input: impl BufRead, mut take: impl FnMut(&str)) -> io::Result<()> {
    let mut take = |line: &[u8]| take(String::from_utf8_lossy(line).trim_start_matches('\u{feff}'));
    let (mut line, mut after_return) = (Vec::new(), false);
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            if !line.is_empty() {
                take(&line);
            }
            return Ok(());
        }
        let end = memchr::memchr2(b'\n', b'\r', chunk);
        let len = end.unwrap_or(chunk.len());
        line.extend_from_slice(&chunk[..len.min(LONGEST_LINE - line.len())]);
        if end.is_some() {
            if !(after_return && line.is_empty() && chunk[len] == b'\n') {
                take(&line);
            }
            after_return = chunk[len] == b'\r';
            line.clear();
        }
        input.consume(len + usize::from(end.is_some()));
    }
}
