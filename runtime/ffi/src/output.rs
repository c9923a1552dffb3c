//! What kernels print. It is formatted by the C library, and shares the program's own `stdout`.

use std::ffi::CString;
use std::io::Write;

use egpusim_spec::program::{DeviceMessage, PrintArgument};

const CONVERSIONS: &[u8] = b"diouxXcspfFeEgGaA%";

/// Wider fields than this are cut short.
const MOST_FIELD_BYTES: usize = 1 << 16;

pub(crate) fn print(message: &DeviceMessage) {
    match message {
        DeviceMessage::Print { format, arguments } => {
            let text = formatted(format, arguments);
            for piece in text.split_inclusive(|&byte| byte == 0) {
                // SAFETY: the formats match the arguments, and the precision bounds what is read.
                unsafe {
                    libc::printf(c"%.*s".as_ptr(), piece.len() as i32, piece.as_ptr());
                    if piece.ends_with(&[0]) {
                        libc::putchar(0);
                    }
                }
            }
        }
        DeviceMessage::Assert { expression, file, function, line, block, thread } => {
            let [expression, file, function] =
                [expression, file, function].map(|text| String::from_utf8_lossy(text));
            let [block, thread] = [block, thread].map(|[x, y, z]| format!("[{x},{y},{z}]"));
            let line = format!(
                "{file}:{line}: {function}: block: {block}, thread: {thread} \
                 Assertion `{expression}` failed.\n"
            );
            _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}

fn formatted(mut format: &[u8], arguments: &[PrintArgument]) -> Vec<u8> {
    let (mut text, mut arguments) = (Vec::new(), arguments.iter());
    while let Some(start) = format.iter().position(|&byte| byte == b'%') {
        let is_conversion = |byte: &u8| CONVERSIONS.contains(byte);
        let Some(len) = format[start + 1..].iter().position(is_conversion) else { break };
        let (directive, rest) = format[start..].split_at(len + 2);
        text.extend(&format[..start]);
        text.extend(field(directive, &mut arguments).unwrap_or_else(|| directive.to_vec()));
        format = rest;
    }
    text.extend(format);
    text
}

/// One directive's text. The directive is rebuilt from checked parts, so that whatever a kernel
/// wrote, `snprintf` gets exactly one argument of the type that it expects.
fn field<'a>(
    directive: &[u8],
    arguments: &mut impl Iterator<Item = &'a PrintArgument>,
) -> Option<Vec<u8>> {
    use PrintArgument::{Float, Integer, Text};
    let (&conversion, middle) = directive[1..].split_last()?;
    if conversion == b'%' {
        return middle.is_empty().then(|| b"%".to_vec());
    }
    let is_size = |byte: &u8| b"hlLzjt".contains(byte);
    let (layout, size) = middle.split_at(middle.iter().position(is_size).unwrap_or(middle.len()));
    let mut format = b"%".to_vec();
    for &byte in layout {
        match (byte, (byte == b'*').then(|| arguments.next())) {
            (b'0'..=b'9' | b'-' | b'+' | b' ' | b'#' | b'.', _) => format.push(byte),
            (_, Some(Some(&Integer(n)))) => format.extend((n as i32).to_string().bytes()),
            _ => return None,
        }
    }
    let with = |size: &[u8]| CString::new([&format, size, &[conversion]].concat()).ok();
    let mut buffer = Vec::<u8>::with_capacity(MOST_FIELD_BYTES);
    let (out, room) = (buffer.as_mut_ptr().cast(), buffer.capacity());
    // SAFETY: each arm passes the type that its conversion takes. `snprintf` writes at most `room`
    // bytes, and the length kept is no more than it wrote.
    unsafe {
        let len = match (conversion, arguments.next()?, size) {
            (b's', Text(text), _) => {
                let text = CString::new(&text[..]).ok()?;
                libc::snprintf(out, room, with(b"")?.as_ptr(), text.as_ptr())
            }
            (b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A', &Float(x), _) => {
                libc::snprintf(out, room, with(b"")?.as_ptr(), x)
            }
            (b'p', &Integer(n), _) => libc::snprintf(out, room, with(b"")?.as_ptr(), n as usize),
            (b'c', &Integer(n), _) => libc::snprintf(out, room, with(b"")?.as_ptr(), n as i32),
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', &Integer(n), b"" | b"h" | b"hh") => {
                libc::snprintf(out, room, with(size)?.as_ptr(), n as i32)
            }
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', &Integer(n), _) => {
                libc::snprintf(out, room, with(b"ll")?.as_ptr(), n)
            }
            _ => return None,
        };
        buffer.set_len(usize::try_from(len).ok()?.min(room - 1));
    }
    Some(buffer)
}

#[cfg(test)]
mod tests {
    use PrintArgument::{Float, Integer, Text};

    use super::*;

    fn text(format: &str, arguments: &[PrintArgument]) -> String {
        String::from_utf8(formatted(format.as_bytes(), arguments)).unwrap()
    }

    #[test]
    fn kernels_print_as_c_does() {
        let arguments = [
            Integer(u64::from(-7_i32 as u32)),
            Float(1.5),
            Text(b"gpu".into()),
            Integer(1 << 40),
            Integer(4),
            Integer(b'z'.into()),
        ];
        assert_eq!(
            text("%d %5.2f %s %llx %*c 9%%", &arguments),
            "-7  1.50 gpu 10000000000    z 9%"
        );
    }

    #[test]
    fn a_directive_that_does_not_fit_its_argument_is_printed_as_written() {
        assert_eq!(text("%s %d", &[Integer(8)]), "%s %d");
        assert_eq!(text("%n %d, 5%", &[Integer(8)]), "%n %d, 5%");
    }
}
