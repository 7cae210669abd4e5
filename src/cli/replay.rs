//! `tidemark replay`.

use super::input::Source;
use super::output::Output;
use crate::position::Offset;
use crate::stage::{RecordWriter, Replay, Replayed};
use crate::{Config, Error, Result};

/// The state machines cannot be told of a failed write, so it is kept until they return.
struct Printer {
    output: Output,
    writer: RecordWriter,
    failure: Option<Error>,
}

impl Printer {
    #[inline]
    fn print(&mut self, replayed: Replayed<'_>) {
        if self.failure.is_none() {
            let json = match &replayed {
                Replayed::Result(result) => self.writer.value(result).as_bytes(),
                Replayed::TooLate(json) => json,
            };
            self.failure = self.output.json_text(json).err();
        }
    }

    fn check(&mut self, flush: bool) -> Result<()> {
        match self.failure.take() {
            Some(error) => Err(error),
            None if flush => self.output.flush(),
            None => Ok(()),
        }
    }
}

pub fn run(config: &Config, source: &Source) -> Result<()> {
    let stream = config.stream(source.stream.as_deref())?;
    if config.windows_of(stream).next().is_none() {
        tracing::warn!("the stream `{}` has no window, so only dead letters are printed", stream.name);
    }
    let mut replay = Replay::new(config, stream);
    let mut printer = Printer { output: Output::new(), writer: RecordWriter::default(), failure: None };
    source.open(!printer.output.is_terminal)?.each(|line| {
        if let Err(flaw) =
            replay.push(Offset(line.number - 1), line.text, line.read_at, &mut |replayed| printer.print(replayed))
        {
            printer.output.json("dead", &serde_json::json!({ "line": line.number, "reason": flaw.0 }))?;
        }
        printer.check(line.is_last_at_hand)
    })?;
    replay.finish(&mut |replayed| printer.print(replayed));
    printer.check(true)
}
