//! The buffer in which kernels leave `printf` and `assert` records for the host to format.
//!
//! Its header is a little-endian count of the record bytes that follow. The host empties the
//! buffer by zeroing the header.

/// The size of the count at the start of the buffer.
pub const MESSAGES_HEADER_BYTES: u64 = 8;

/// One record.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceMessage {
    /// One thread's call of `printf`.
    Print {
        /// The format, without its NUL.
        format: Vec<u8>,
        /// One for each conversion but `%%`, after one for each `*` in it.
        arguments: Vec<PrintArgument>,
    },
    /// A failed `assert`. The kernel then faults.
    Assert {
        /// The condition, as written.
        expression: Vec<u8>,
        /// The source file.
        file: Vec<u8>,
        /// The enclosing function.
        function: Vec<u8>,
        /// The line in that file.
        line: u32,
        /// The thread's block.
        block: [u32; 3],
        /// The thread.
        thread: [u32; 3],
    },
}

/// One argument of `printf`.
#[derive(Clone, Debug, PartialEq)]
pub enum PrintArgument {
    /// An integer, character or pointer. A 32-bit one is extended with zeros.
    Integer(u64),
    /// A floating-point number.
    Float(f64),
    /// What a `%s` pointed at.
    Text(Vec<u8>),
}

const PRINT: u8 = b'p';
const ASSERT: u8 = b'a';
const INTEGER: u8 = b'i';
const FLOAT: u8 = b'f';
const TEXT: u8 = b's';
const END: u8 = b'.';

impl DeviceMessage {
    /// The record's bytes. Its strings must hold no NUL.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Print { format, arguments } => {
                let arguments: Vec<u8> = arguments.iter().flat_map(PrintArgument::encode).collect();
                [&[PRINT], &format[..], &[0], &arguments, &[END]].concat()
            }
            Self::Assert { expression, file, function, line, block, thread } => {
                let mut out = vec![ASSERT];
                for text in [expression, file, function] {
                    out.extend(text.iter().chain(&[0]));
                }
                let numbers = [line].into_iter().chain(block).chain(thread);
                out.extend(numbers.flat_map(|number| number.to_le_bytes()));
                out
            }
        }
    }

    /// The records in the bytes after the header, up to the first that is damaged.
    pub fn decode_all(records: &[u8]) -> Vec<Self> {
        let mut reader = Reader(records);
        std::iter::from_fn(|| reader.message()).collect()
    }
}

impl PrintArgument {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Integer(value) => [&[INTEGER][..], &value.to_le_bytes()].concat(),
            Self::Float(value) => [&[FLOAT][..], &value.to_le_bytes()].concat(),
            Self::Text(text) => [&[TEXT][..], text, &[0]].concat(),
        }
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn number(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn text(&mut self) -> Option<Vec<u8>> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?.to_bytes();
        self.0 = &self.0[text.len() + 1..];
        Some(text.to_vec())
    }

    fn arguments(&mut self) -> Option<Vec<PrintArgument>> {
        let mut arguments = Vec::new();
        loop {
            arguments.push(match self.take()? {
                [INTEGER] => PrintArgument::Integer(u64::from_le_bytes(self.take()?)),
                [FLOAT] => PrintArgument::Float(f64::from_le_bytes(self.take()?)),
                [TEXT] => PrintArgument::Text(self.text()?),
                [END] => return Some(arguments),
                _ => return None,
            });
        }
    }

    fn message(&mut self) -> Option<DeviceMessage> {
        match self.take()? {
            [PRINT] => {
                Some(DeviceMessage::Print { format: self.text()?, arguments: self.arguments()? })
            }
            [ASSERT] => Some(DeviceMessage::Assert {
                expression: self.text()?,
                file: self.text()?,
                function: self.text()?,
                line: self.number()?,
                block: [self.number()?, self.number()?, self.number()?],
                thread: [self.number()?, self.number()?, self.number()?],
            }),
            _ => None,
        }
    }
}
