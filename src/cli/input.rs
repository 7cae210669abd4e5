//! Reading JSON Lines, in bounded memory and with a progress bar on a terminal.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::event::MAX_EVENT_BYTES;
use crate::time::Time;
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Source {
    /// JSON Lines, also as a .gz file, or - for standard input
    pub file: PathBuf,
    /// The stream, if the configuration has several
    #[arg(long, value_name = "S")]
    pub stream: Option<String>,
}

pub struct Lines {
    reader: BufReader<Box<dyn Read>>,
    name: String,
    line: Vec<u8>,
    number: i64,
    read_at: Time,
}

pub struct Line<'a> {
    /// Lines count from 1.
    pub number: i64,
    /// One that is too long to be an event is cut just past the limit.
    pub text: &'a [u8],
    pub read_at: Time,
    /// Whether the next line may be long in coming, which makes this the moment to flush.
    pub is_last_at_hand: bool,
}

impl Source {
    /// A bar would garble output that goes to the same terminal, so the caller says whether to show one.
    pub fn open(&self, show_progress: bool) -> Result<Lines> {
        let name = self.file.display().to_string();
        let (source, length): (Box<dyn Read>, _) = if name == "-" {
            (Box::new(std::io::stdin()), None)
        } else {
            let file =
                File::open(&self.file).map_err(|cause| Error::Invalid(format!("cannot read {name}: {cause}")))?;
            let length = file.metadata().ok().filter(|facts| facts.is_file()).map(|facts| facts.len());
            (Box::new(file), length)
        };
        let template = if length.is_some() {
            "{wide_bar} {bytes}/{total_bytes}, {eta} left"
        } else {
            "{spinner} {bytes} read, {bytes_per_sec}"
        };
        let target = if show_progress { ProgressDrawTarget::stderr_with_hz(5) } else { ProgressDrawTarget::hidden() };
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = ProgressBar::with_draw_target(length, target).with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        let mut bytes: Box<dyn Read> = Box::new(bar.wrap_read(source));
        if self.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            bytes = Box::new(MultiGzDecoder::new(bytes));
        }
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Ok(Lines {
            reader: BufReader::with_capacity(256 << 10, Box::new(text)),
            name,
            line: Vec::new(),
            number: 0,
            read_at: Time::now(),
        })
    }
}

impl Lines {
    /// Hands on every line that is not blank.
    pub fn each(mut self, mut take: impl FnMut(Line<'_>) -> Result<()>) -> Result<()> {
        loop {
            let at_hand = self.reader.buffer();
            let (text, length) = match memchr::memchr(b'\n', at_hand) {
                Some(end) => (at_hand[..end].trim_ascii(), end + 1),
                None => {
                    if !self.refill().map_err(Error::io(format!("reading {}", self.name)))? {
                        return Ok(());
                    }
                    (if self.line.len() > MAX_EVENT_BYTES + 1 { &self.line[..] } else { self.line.trim_ascii() }, 0)
                }
            };
            self.number += 1;
            if !text.is_empty() {
                let is_last_at_hand = self.reader.buffer()[length..].trim_ascii_start().is_empty();
                take(Line { number: self.number, text, read_at: self.read_at, is_last_at_hand })?;
            }
            self.reader.consume(length);
        }
    }

    /// Copies out a line that goes past the buffer. Returns whether there was one.
    fn refill(&mut self) -> std::io::Result<bool> {
        self.line.clear();
        self.reader.by_ref().take(MAX_EVENT_BYTES as u64 + 2).read_until(b'\n', &mut self.line)?;
        if self.line.len() > MAX_EVENT_BYTES && !self.line.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
        }
        self.read_at = Time::now();
        Ok(!self.line.is_empty())
    }
}
