//! An event's time, or why it has none that can be used.

use crate::config::TimeSettings;
use crate::event::{DeadLetterReason, Event, Rejection, Slot, is_possible, spells_an_hour};
use crate::time::Time;

#[inline(always)]
pub fn event_time(event: &Event<'_>, field: Option<Slot>, settings: &TimeSettings) -> Result<Time, Rejection> {
    let Some(slot) = field else {
        return event.stamp.filter(|stamp| is_possible(*stamp)).ok_or_else(|| {
            DeadLetterReason::MissingTime
                .because("the record has no usable timestamp; set the stream's `time` to a field")
        });
    };
    let time = event.vital(
        slot,
        DeadLetterReason::UnreadableTime,
        #[inline(always)]
        |value| event.time(slot, value, settings, event.stamp),
    )?;
    let missing = "is missing or null; the stream's `time` names it as the event's time";
    let time = time.ok_or_else(|| {
        let issue = event.issues().first().map(|issue| format!(", and {}", event.describe(issue)));
        DeadLetterReason::MissingTime.because(event.explain(slot, missing) + &issue.unwrap_or_default())
    })?;
    if event.stamp.is_some_and(|stamp| time - stamp <= settings.max_future) {
        return Ok(time);
    }
    ensure_not_ahead(event, slot, time, settings)
}

/// Judges a time that its record's timestamp does not vouch for.
#[inline(never)]
fn ensure_not_ahead(event: &Event<'_>, slot: Slot, time: Time, settings: &TimeSettings) -> Result<Time, Rejection> {
    let text = event.get(slot).and_then(|value| value.text().ok()).unwrap_or_default();
    let (reason, cause) = if settings.unit.is_none() && settings.format.is_none() && spells_an_hour(&text) {
        let cause =
            "which seems to spell a date; set `time_format`, such as \"%Y%m%d%H\", or `time_unit` if it does not";
        (DeadLetterReason::UnreadableTime, cause.to_owned())
    } else if event.stamp.is_some() {
        let way_out = "mend the producer's clock or the stream's `time_zone`, or raise `max_future`";
        let cause =
            format!("which is {time}, more than {} after its record's timestamp; {way_out}", settings.max_future);
        (DeadLetterReason::FutureTime, cause)
    } else {
        return Ok(time);
    };
    Err(reason.because(event.explain(slot, &cause)))
}
