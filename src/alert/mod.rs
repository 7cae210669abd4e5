//! Turns the records of the alerts topic into incidents, which are what pages someone.
//!
//! An alert is raised for one window. An incident is one alert and one key, for as long as window after window raises it.
//! `standing` says how long one window's alert stands, and `incidents` what Alertmanager must be told.

mod incidents;
mod standing;

pub use incidents::{Incidents, Notice};

#[cfg(test)]
mod tests;
