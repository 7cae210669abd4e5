//! The live page in a real Chromium, and the demo that ends on it. The browser's steps are in `page/tests/`.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_page_works_in_chromium() {
    let tables = std::fs::read_to_string(format!("{ROOT}/page/tests/tables.toml")).unwrap();
    let mut deployment = Deployment::new(1, &tables);
    deployment.http_settings += "\ntoken = 'open-sesame'";
    let worker = deployment.start();
    let output = Command::new("node")
        .args(["--test", "--test-reporter=spec", "page/tests/page.test.js"])
        .current_dir(ROOT)
        .env("PAGE_URL", worker.url())
        .env("PAGE_TOKEN", "open-sesame")
        .env("TIDEMARK_PROGRAM", &deployment.program)
        .env("TIDEMARK_CONFIG", deployment.config_file())
        .output()
        .expect("Node.js is missing");
    println!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The demo leaves its worker and its traffic behind if it is killed outright.
struct Demo(Worker);

impl Drop for Demo {
    fn drop(&mut self) {
        if self.0.is_running() {
            self.0.signal("TERM");
            self.0.wait();
        }
    }
}

#[test]
fn the_demo_tells_its_story_and_ends_on_a_page_with_live_traffic() {
    let (turn, address) = (Deployment::new(1, ""), format!("127.0.0.1:{}", free_port()));
    let mut command = Command::new("bash");
    command.args(["-c", "exec ops/demo --live >&2"]).current_dir(ROOT);
    command.env("TIDEMARK_PROGRAM", &turn.program).env("HTTP_LISTEN", &address);
    let mut demo = Demo(Worker::spawn(command, turn.folder.path()));
    until("the demo gives the address", || {
        assert!(demo.0.is_running(), "{}", demo.0.log());
        demo.0.log().contains(&format!("The live page is at http://{address}/"))
    });
    assert!(demo.0.log().contains(r#""values":{"views":91},"previous":{"views":90}"#));
    let ask = |path| serde_json::from_str::<Value>(&get(&format!("http://{address}/v1/{path}"), &[]).1).unwrap();
    until("an alert stands", || ask("alerts")["standing"][0]["key"] == "/checkout");
    until("some records are left out", || {
        let left_out = ask("left-out/views");
        left_out["dead"][0].is_object() && left_out["too_late"][0].is_object()
    });
    let read = || ask("status")["partitions"][0]["ledger"]["read"].as_u64();
    let before = read();
    until("more traffic comes", || read() > before);
    drop(demo);
    assert!(std::net::TcpStream::connect(&address).is_err());
}
