//! Standard output: JSON Lines for programs, tables for people.

use std::borrow::Cow;
use std::io::{BufWriter, IsTerminal, Stdout, Write};

use comfy_table::{ContentArrangement, Table, presets};
use serde::Serialize;

use crate::event::commands_a_terminal;
use crate::sheet::{Row, csv_record};
use crate::{Error, Result};

pub struct Output {
    writer: BufWriter<Stdout>,
    pub is_terminal: bool,
}

/// Users' text must not be able to command a terminal. The escapes are JSON's, so JSON stays JSON.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(commands_a_terminal) {
        return text.into();
    }
    text.chars()
        .map(
            |letter| if commands_a_terminal(letter) { format!("\\u{:04x}", letter as u32) } else { letter.to_string() },
        )
        .collect()
}

/// A cell for a value that may be absent.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

impl Output {
    pub fn new() -> Output {
        Output {
            writer: BufWriter::with_capacity(256 << 10, std::io::stdout()),
            is_terminal: std::io::stdout().is_terminal(),
        }
    }

    /// One line. In JSON, line breaks and tabs can only stand between tokens, so they become spaces.
    #[inline]
    pub fn json_text(&mut self, json: &[u8]) -> Result<()> {
        if !self.is_terminal && memchr::memchr2(b'\n', b'\r', json).is_none() {
            return self.write(json);
        }
        let line = String::from_utf8_lossy(json).replace(['\n', '\r', '\t'], " ");
        self.write(printable(&line).as_bytes())
    }

    /// One line: the value's fields, after a `kind`.
    pub fn json(&mut self, kind: &str, fields: &impl Serialize) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a, T> {
            kind: &'a str,
            #[serde(flatten)]
            fields: T,
        }
        self.json_text(&serde_json::to_vec(&Line { kind, fields }).expect("plain data has a JSON form"))
    }

    pub fn csv(&mut self, row: Row) -> Result<()> {
        let record = csv_record(row);
        self.say(&if self.is_terminal { printable(&record) } else { Cow::from(&record) })
    }

    /// A line of the program's own words.
    pub fn say(&mut self, line: &str) -> Result<()> {
        self.write(line.as_bytes())
    }

    pub fn table(&mut self, header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::UTF8_FULL_CONDENSED);
        // A terminal that reports no width, as a container's often does, would get columns of one letter.
        if table.width().is_some_and(|width| width > 0) {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        table.set_header(header.iter().map(|name| printable(name.as_ref())));
        for row in rows {
            table.add_row(row.iter().map(|cell| printable(cell)));
        }
        self.say(&table.to_string())
    }

    #[inline]
    fn write(&mut self, line: &[u8]) -> Result<()> {
        self.writer.write_all(line).and_then(|()| self.writer.write_all(b"\n")).map_err(Error::io("writing the output"))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(Error::io("writing the output"))
    }
}
