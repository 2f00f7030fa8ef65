//! The lines of an export file, and the check that ties each to those before it.
//!
//! The check is of a line's value and not of its bytes. So an editor or a shell may change the line
//! endings, the encoding, the spacing or the order of keys, and nothing else.

use std::io::{BufRead, BufReader, Read, Write};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use outlast::{
    Error, MAX_PAYLOAD_BYTES, Result,
    session::{Blob, LogRecord},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::agent::{memory::Dated, moving::Head};

const FORMAT: u64 = 1;
const HEADER: &str = "outlastExport";
const CHECK: &str = "check";
/// Room for the largest record, even if it has been written again with more escapes.
const MAX_LINE_BYTES: usize = 4 * MAX_PAYLOAD_BYTES;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(clippy::large_enum_variant, reason = "most lines are of the large kind")]
pub(super) enum Line {
    /// The first line.
    OutlastExport {
        format: u64,
    },
    /// The lines up to the next of these belong to this agent.
    Agent(Box<Head>),
    Memory(Dated),
    Record(LogRecord),
    Blob(Blob),
    /// The last line.
    End {
        agents: usize,
    },
}

/// Sums up the lines so far.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Chain([u8; 32]);

impl Chain {
    pub fn add(&mut self, line: &impl Serialize) -> Result<()> {
        let mut value = serde_json::to_value(line)?;
        value.sort_all_objects();
        self.0 =
            Sha256::new().chain_update(self.0).chain_update(value.to_string()).finalize().into();
        Ok(())
    }

    fn check(&self) -> String {
        self.0[..6].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

pub(super) struct Writer<W> {
    pub out: W,
    pub chain: Chain,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut writer = Self { out, chain: Chain::default() };
        writer.write(&Line::OutlastExport { format: FORMAT }).map(|()| writer)
    }

    pub fn write(&mut self, line: &Line) -> Result<()> {
        let mut value = serde_json::to_value(line)?;
        self.chain.add(&value)?;
        value[CHECK] = self.chain.check().into();
        Ok(writeln!(self.out, "{value}")?)
    }
}

pub(super) struct Reader<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    chain: Chain,
    number: u64,
    has_ended: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        let input = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(input));
        Self { input, chain: Chain::default(), number: 0, has_ended: false }
    }

    /// The next line and its size, once it has been checked.
    pub fn next(&mut self) -> Result<Option<(Line, usize)>> {
        self.read().map_err(|error| self.blame(error.message()))
    }

    /// An error about the line that was read last.
    pub fn blame(&self, why: &str) -> Error {
        Error::bad_request(format!("line {}: {why}", self.number))
    }

    fn read(&mut self) -> Result<Option<(Line, usize)>> {
        let (mut text, is_first) = (Vec::new(), self.chain == Chain::default());
        while text.trim_ascii().is_empty() {
            self.number += 1;
            text.clear();
            match (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut text)? {
                0 if self.has_ended => return Ok(None),
                0 if is_first => return wrong("the file is empty"),
                0 => return wrong("the file ends too soon: it has been cut short"),
                MAX_LINE_BYTES => return wrong(format!("it is over {} MiB", MAX_LINE_BYTES >> 20)),
                _ if self.has_ended && !text.trim_ascii().is_empty() => {
                    return wrong("it comes after the end; import each export by itself");
                }
                _ => {}
            }
        }
        let parsed = serde_json::from_slice::<Map<String, Value>>(&text);
        if is_first {
            check_header(parsed.as_ref().ok().and_then(|fields| fields.get(HEADER)))?;
        }
        let mut fields = parsed.or_else(|error| match error.is_eof() {
            true => wrong("it has been cut short"),
            false => wrong(format!("it is not a JSON object, from column {}", error.column())),
        })?;
        let check = fields.remove(CHECK);
        self.chain.add(&fields)?;
        if check != Some(self.chain.check().into()) {
            return wrong(
                "it does not match its check: it was edited, or lines before it are missing",
            );
        }
        let line = serde_path_to_error::deserialize(Value::Object(fields))?;
        self.has_ended = matches!(line, Line::End { .. });
        Ok(Some((line, text.len())))
    }
}

fn check_header(header: Option<&Value>) -> Result<()> {
    match header.and_then(|header| header["format"].as_u64()) {
        Some(FORMAT) => Ok(()),
        Some(format) if format > FORMAT => wrong(format!(
            "the file is in format {format}, and this version of Outlast reads up to format {FORMAT}; \
             upgrade Outlast"
        )),
        _ => wrong("this is not the start of a file from `outlast export`"),
    }
}

fn wrong<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::bad_request(why))
}
