//! Which incidents there are, and what Alertmanager has yet to hear of them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::standing::Standing;
use crate::config::Config;
use crate::format::PublishCommit;
use crate::time::{Span, Time};

/// Alertmanager keeps no alert through a restart.
const REPEAT_EVERY: Span = Span::from_seconds(15);
/// Alertmanager ends an incident by itself if no worker has spoken of it for this long.
const VALID_FOR: Span = Span::from_seconds(120);

#[derive(Deserialize, serde::Serialize)]
pub struct AlertRecord {
    kind: String,
    alert: String,
    window: String,
    key: Box<RawValue>,
    start: Time,
    end: Time,
    values: Box<RawValue>,
}

#[derive(Default)]
struct Incident {
    /// These windows stand, by their end.
    raised: BTreeMap<Time, AlertRecord>,
    seen_at: Option<Time>,
    began_at: Option<Time>,
    /// Alertmanager has the incident, from this start, and last took word of it at the second time.
    delivered: Option<(Time, Time)>,
}

/// The alert's name, and the key as JSON.
type IncidentId = (String, String);

/// What Alertmanager is told of one incident.
pub struct Notice {
    id: IncidentId,
    /// An incident that has ended has none.
    delivered: Option<(Time, Time)>,
    pub json: Value,
}

pub struct Incidents {
    config: std::sync::Arc<Config>,
    /// These are by the name of their window.
    standings: BTreeMap<String, Standing>,
    incidents: BTreeMap<IncidentId, Incident>,
}

/// A label spells a key as `--key` does.
fn key_label(json: &str) -> String {
    serde_json::from_str(json).ok().filter(|text| text != "null").unwrap_or_else(|| json.to_owned())
}

impl Incidents {
    pub fn new(config: std::sync::Arc<Config>) -> Incidents {
        let windows = config.windows.values().filter(|window| !window.alerts.is_empty());
        let standings = windows.map(|one| (one.name.clone(), Standing::new(one, &config.streams[&one.stream])));
        Incidents { standings: standings.collect(), incidents: BTreeMap::new(), config }
    }

    /// Returns the time from which the alerts topic must be read.
    pub fn oldest_raise(&self, now: Time) -> Time {
        self.standings.values().map(|standing| standing.oldest_raise(now)).min().unwrap_or(now)
    }

    pub fn is_empty(&self) -> bool {
        self.incidents.is_empty()
    }

    /// Returns the newest record of each incident. None is over if the commits were heard before the records were taken.
    pub fn standing(&self) -> impl Iterator<Item = &AlertRecord> {
        self.incidents.values().filter_map(|incident| incident.raised.values().next_back())
    }

    /// Takes a record of the alerts topic. One of an alert that the configuration lacks is passed over.
    pub fn accept(&mut self, record: &[u8], now: Time) {
        let is_known =
            |one: &AlertRecord| self.config.alerts.get(&one.alert).is_some_and(|alert| alert.window == one.window);
        let Some(record) = serde_json::from_slice(record).ok().filter(is_known) else { return };
        let (standing, id) = (&self.standings[&record.window], (record.alert.clone(), record.key.get().to_owned()));
        if record.kind != "raised" {
            self.incidents.get_mut(&id).map(|incident| incident.raised.remove(&record.end));
        } else if standing.until(record.end) > standing.passed(now) {
            self.incidents.entry(id).or_default().raised.insert(record.end, record);
        }
    }

    /// Takes what each publisher had committed. Every alert that they had sent by then must have been accepted.
    pub fn hear(&mut self, commits: &[Option<PublishCommit>]) {
        for (window, standing) in &mut self.standings {
            // The other publishers never hear of the window.
            let publishers = self.config.windows[window].publishers as usize;
            for (partition, commit) in commits.iter().enumerate().take(publishers) {
                standing.hear(partition, commit.as_ref().map(|commit| commit.judged(window)).unwrap_or_default());
            }
        }
    }

    /// Returns what Alertmanager is to be told now. The outcome must be reported before this is called again.
    pub fn notices(&mut self, now: Time) -> Vec<Notice> {
        let mut notices = Vec::new();
        self.incidents.retain(|id, incident| {
            let alert = &self.config.alerts[&id.0];
            incident.update(&self.standings[&alert.window], now);
            let (delivered, starts_at, ends_at) = match (incident.began_at, incident.delivered) {
                (Some(_), Some((_, at))) if now.distance(at) < REPEAT_EVERY => return true,
                (Some(began), _) => (Some((began, now)), began, now.max(began) + VALID_FOR),
                (None, Some((began, _))) => (None, began, now.max(began)),
                (None, None) => return !incident.raised.is_empty(),
            };
            let labels =
                json!({ "alertname": id.0, "deployment": self.config.name, "window": alert.window, "key": key_label(&id.1) });
            let mut annotations = json!({ "when": alert.when.text });
            if let Some((_, AlertRecord { start, end, values, .. })) = incident.raised.last_key_value() {
                annotations = json!({ "when": alert.when.text, "start": start, "end": end, "values": values.get() });
            }
            let json = json!({ "labels": labels, "annotations": annotations, "startsAt": starts_at, "endsAt": ends_at });
            notices.push(Notice { id: id.clone(), delivered, json });
            true
        });
        notices
    }

    pub fn delivered(&mut self, notices: &[Notice]) {
        for Notice { id, delivered, .. } in notices {
            self.incidents.get_mut(id).into_iter().for_each(|incident| incident.delivered = *delivered);
        }
    }

    /// Alertmanager may have restarted, so it is told everything again.
    pub fn undelivered(&mut self) {
        self.incidents.values_mut().flat_map(|incident| &mut incident.delivered).for_each(|(_, at)| *at = Time::MIN);
    }
}

impl Incident {
    fn update(&mut self, standing: &Standing, now: Time) {
        let passed = standing.passed(now);
        self.raised.retain(|end, _| standing.until(*end) > passed);
        let Some((&end, _)) = self.raised.last_key_value() else {
            (self.seen_at, self.began_at) = (None, None);
            return;
        };
        // A stream that is behind may be catching up, and then a later window soon takes this one's place.
        let has_lasted = now - *self.seen_at.get_or_insert(now) >= standing.idle_wait;
        if has_lasted || standing.until(end) > standing.expected(now) {
            self.began_at.get_or_insert(now);
        }
    }
}
