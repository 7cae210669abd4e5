//! A running worker, seen from outside.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use super::{eventually, get, signal, until};

/// Dropping it is `kill -9`.
pub struct Worker {
    child: Child,
    log: PathBuf,
}

impl Worker {
    /// Its log goes to a new file in `folder`.
    pub fn spawn(mut command: Command, folder: &Path) -> Worker {
        let log = folder.join(format!("{}.log", jiff::Timestamp::now().as_microsecond()));
        let child = command.env("TIDEMARK_LOG", "tidemark=debug").stderr(File::create(&log).unwrap()).spawn();
        Worker { child: child.unwrap(), log }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        until(&format!("the worker says {text:?}"), || self.log().contains(text));
    }

    /// The base of its HTTP URLs.
    pub fn url(&self) -> String {
        eventually("it serves HTTP", || Some(self.log().split_once("serving ")?.1.split_once('\n')?.0.to_owned()))
    }

    pub fn signal(&self, name: &str) {
        signal(self.pid(), name);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the worker ends", || self.child.try_wait().unwrap())
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.signal("TERM");
        assert!(self.wait().success(), "{}", self.log());
    }

    /// `VmRSS` for now, `VmHWM` for the peak.
    pub fn mebibytes(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn metric(&self, name: &str) -> f64 {
        let (_, text) = get(&format!("{}/metrics", self.url()), &[]);
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).expect(name).parse().unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
