//! A PostgreSQL that lasts for one script.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::harness::output_of;

const NOBODY: u32 = 65534;

/// Runs the statements in a database of its own, with no server and no socket.
pub fn postgres(folder: &Path, statements: &str) {
    let debian =
        std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().map(|entry| entry.unwrap().path().join("bin"));
    let programs = debian.max().unwrap_or_default();
    std::fs::set_permissions(folder, PermissionsExt::from_mode(0o777)).unwrap();
    std::fs::write(folder.join("script"), statements).unwrap();
    let command = |program: &str| {
        let mut command = Command::new(programs.join(program));
        // PostgreSQL refuses to run as root.
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(folder).args((program == "postgres").then_some("--single")).args(["-D", "data"]);
        command
    };
    output_of(command("initdb").args(["--no-sync", "--locale=C.UTF-8", "--encoding=UTF8"]));
    let script = std::fs::File::open(folder.join("script")).unwrap();
    output_of(command("postgres").args(["-F", "-j", "-c", "exit_on_error=on", "postgres"]).stdin(script));
}
