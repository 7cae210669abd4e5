//! `tidemark replay`.

use super::input::Source;
use super::output::Output;
use crate::config::Stream;
use crate::effect::{RecordWriter, RejectedEvent, alert_record};
use crate::ingest::by_line;
use crate::offline::{EventViewer, Replay, Replayed};
use crate::position::Offset;
use crate::worker::log_summary;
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
        if let Replayed::Result(result) = &replayed {
            for change in result.alerts {
                let outcome = self.output.json_text(alert_record(result, change).as_bytes());
                self.failure = self.failure.take().or(outcome.err());
            }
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

fn stream_of<'a>(config: &'a Config, source: &Source) -> Result<&'a Stream> {
    let stream = config.stream(source.stream.as_deref())?;
    if config.reads_record(stream) {
        tracing::warn!("a line of a file has no key and no headers, and its record's time is when it is read");
    }
    Ok(stream)
}

pub fn events(config: &Config, source: &Source) -> Result<()> {
    let stream = stream_of(config, source)?;
    // The replay prints nothing here, and only finds what the summary must say.
    let (mut replay, mut viewer, mut output) = (Replay::new(config, stream), EventViewer::new(stream), Output::new());
    source.open(!output.is_terminal)?.each(|line| {
        let is_dead = !replay.push(Offset(line.number - 1), line.text, line.read_at, &mut |_| {}).is_empty();
        match viewer.events_of(line.text, line.read_at) {
            Ok(events) => events.iter().try_for_each(|event| output.json_text(event.as_bytes()))?,
            Err(rejection) if !is_dead && !line.text.trim_ascii().is_empty() => {
                tracing::warn!("line {} is counted and cannot be shown: {rejection}", line.number);
            }
            Err(_) => {}
        }
        if line.is_last_at_hand { output.flush() } else { Ok(()) }
    })?;
    output.flush()?;
    log_summary(&stream.name, &replay.finish(&mut |_| {}), by_line);
    Ok(())
}

pub fn results(config: &Config, source: &Source) -> Result<()> {
    let stream = stream_of(config, source)?;
    if config.windows_of(stream).next().is_none() {
        tracing::warn!("the stream `{}` has no window, so only dead letters are printed", stream.name);
    }
    let mut replay = Replay::new(config, stream);
    let mut printer = Printer { output: Output::new(), writer: RecordWriter::default(), failure: None };
    source.open(!printer.output.is_terminal)?.each(|line| {
        let offset = Offset(line.number - 1);
        for RejectedEvent { rejection, element } in
            replay.push(offset, line.text, line.read_at, &mut |one| printer.print(one))
        {
            let mut dead = serde_json::json!({ "line": line.number, "reason": rejection.message });
            if let Some((index, _)) = element {
                dead["element"] = index.into();
            }
            printer.output.json("dead", &dead)?;
        }
        printer.check(line.is_last_at_hand)
    })?;
    let report = replay.finish(&mut |replayed| printer.print(replayed));
    printer.check(true)?;
    log_summary(&stream.name, &report, by_line);
    Ok(())
}
