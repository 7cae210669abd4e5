//! `tidemark advise`.

use std::path::PathBuf;

use serde_json::json;

use super::input::Source;
use super::output::Output;
use crate::config::Field;
use crate::offline::{Advice, Advisor};
use crate::time::Span;
use crate::{Config, Error, Result};

const BAR_WIDTH: f64 = 40.0;

#[derive(clap::Args)]
pub struct Advise {
    #[command(flatten)]
    source: Source,
    /// The field that holds the event's time; with it, no configuration is needed
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,
    /// The tumbling window to judge by, where the configuration has none
    #[arg(long, value_name = "SIZE", default_value = "1m")]
    window: Span,
}

impl Advise {
    pub fn run(self, path: Option<PathBuf>) -> Result<()> {
        let stand_in = format!(
            "name = 'advise'\nstream.events.topics = 'events'\nwindow.tumbling_{0}.tumbling = '{0}'",
            self.window
        );
        let stand_in = || Config::parse(&stand_in).map_err(|_| Error::Invalid("--window must be more than 0s".into()));
        let has_file = path.is_some() || PathBuf::from(super::DEFAULT_CONFIG).exists();
        let mut config = match &self.time {
            _ if has_file => super::load(path)?,
            Some(_) => stand_in()?,
            None => {
                return Err(Error::Invalid(
                    "name the time field with --time FIELD, or a configuration with --config FILE".into(),
                ));
            }
        };
        let stream = config.stream(self.source.stream.as_deref())?.name.clone();
        if let Some(time) = &self.time {
            config.streams[&stream].time = Some(Field::try_from(time.clone()).map_err(Error::Invalid)?);
        }
        if config.streams[&stream].time.is_none() {
            return Err(Error::Invalid(format!(
                "the stream `{stream}` has no `time`; name the field with --time FIELD"
            )));
        }
        if config.windows_of(&config.streams[&stream]).next().is_none() {
            config.windows = stand_in()?.windows;
            config.windows[0].stream.clone_from(&stream);
        }

        let (mut advisor, mut unusable, mut first_rejection) = (Advisor::new(config, &stream), 0_u64, None);
        self.source.open(true)?.each(|line| {
            if let Err(rejection) = advisor.push(line.text, line.read_at) {
                unusable += 1;
                first_rejection.get_or_insert_with(|| format!("line {}: {rejection}", line.number));
            }
            Ok(())
        })?;
        let why = || first_rejection.clone().unwrap_or("it is empty".into());
        let advice =
            advisor.finish().ok_or_else(|| Error::Refused(format!("the input has no usable event; {}", why())))?;
        if unusable > 0 {
            tracing::warn!("left out {unusable} unusable lines; the first is {}", why());
        }
        if advice.lateness.max_ms == 0 {
            tracing::warn!(
                "no event is out of order; if the file was sorted, it says nothing of how late events arrive"
            );
        }
        let mut output = Output::new();
        if output.is_terminal { show(&advice, &mut output) } else { print(&advice, &mut output) }?;
        output.flush()
    }
}

fn print(advice: &Advice, output: &mut Output) -> Result<()> {
    output.json("lateness", &advice.lateness)?;
    advice.choices.iter().try_for_each(|choice| output.json("choice", choice))?;
    let Advice { watermark_delay, allowed_lateness, .. } = advice;
    output.json("advice", &json!({ "watermark_delay": watermark_delay, "allowed_lateness": allowed_lateness }))
}

fn percent(share: f64) -> String {
    // Rounding must not hide that some event is affected.
    match share * 100.0 {
        tiny if tiny > 0.0 && tiny < 0.001 => "<0.001%".into(),
        nearly if nearly > 99.999 && nearly < 100.0 => ">99.999%".into(),
        share => format!("{share:.3}%"),
    }
}

fn show(advice: &Advice, output: &mut Output) -> Result<()> {
    let late = &advice.lateness;
    output.say(&format!("{} events; {:.1}% arrive behind a newer one.", late.events, late.share_behind * 100.0))?;
    let figures = [late.p50_ms, late.p90_ms, late.p99_ms, late.p99_9_ms, late.max_ms]
        .map(|millis| Span::from_millis(millis).to_string());
    output.table(&["p50", "p90", "p99", "p99.9", "max"], [figures.to_vec()])?;

    output.say("\nBehind by up to (bars are logarithmic):")?;
    for (bound, count) in &advice.histogram {
        let width = BAR_WIDTH * (*count as f64).ln_1p() / (late.events as f64).ln_1p();
        output.say(&format!("{bound:>7} {count:>10} {}", "█".repeat(width.ceil() as usize)))?;
    }
    for choices in advice.choices.chunk_by(|a, b| a.window == b.window) {
        output.say(&format!(
            "\nFor the window {}, which is published `watermark_delay` after its end:",
            choices[0].window
        ))?;
        let rows = choices.iter().map(|choice| {
            let shares = [choice.on_time, choice.corrected, choice.too_late].map(percent);
            let settings = [choice.watermark_delay, choice.allowed_lateness].map(|span| span.to_string());
            [&settings[..], &shares, &[choice.final_after.to_string(), choice.open_windows.to_string()]].concat()
        });
        output.table(
            &["watermark_delay", "allowed_lateness", "on time", "corrected", "too late", "final after", "open windows"],
            rows,
        )?;
    }
    output.say("\nTo wait for 99% of events, and to correct for twice the latest one here, paste:\n")?;
    output.say(&format!("watermark_delay = \"{}\"   # in [stream.*]", advice.watermark_delay))?;
    output.say(&format!("allowed_lateness = \"{}\"   # in [window.*]", advice.allowed_lateness))
}
