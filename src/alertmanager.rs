//! Alertmanager's HTTP interface. Its calls block.

use serde_json::Value;

use crate::Result;
use crate::config::WebService;
use crate::web::WebClient;

const ALERTS_A_REQUEST: usize = 500;

pub struct Alertmanager(WebClient);

impl Alertmanager {
    pub fn new(settings: &WebService) -> Result<Alertmanager> {
        WebClient::new("Alertmanager", "[alertmanager]", settings).map(Alertmanager)
    }

    pub fn version(&self) -> Result<String> {
        let status =
            serde_json::from_slice::<Value>(&self.0.success(self.0.get("api/v2/status")?)?).unwrap_or_default();
        let version = status["versionInfo"]["version"].as_str().map(String::from);
        version.ok_or_else(|| {
            self.0.unavailable("it does not answer as Alertmanager does; check the `url` of [alertmanager]")
        })
    }

    pub fn send(&self, alerts: &[&Value]) -> Result<()> {
        alerts.chunks(ALERTS_A_REQUEST).try_for_each(|alerts| {
            let body = serde_json::to_vec(alerts).expect("plain data has a JSON form");
            self.0.success(self.0.post_json("api/v2/alerts", &body)?).map(drop)
        })
    }
}
