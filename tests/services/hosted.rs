//! A Kafka as hosts offer it: logins by OAuth, through a gateway that cuts connections, and no DeleteRecords.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;
use crate::proxy::{Mode, Proxy};

const SECRET: &str = "open-sesame";
/// In the broker's list of requests, DeleteRecords is number 21. This gives it versions that no client has.
const WITHOUT_DELETE_RECORDS: Mode = Mode::Rewrite(b"\0\x15\0\0\0\x02\0", b"\0\x15\0\x63\0\x63\0");

/// Serves unsigned tokens over HTTPS, under the certificate `endpoint.pem` that it makes. Returns its port.
fn token_endpoint(folder: &Path) -> u16 {
    let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=endpoint -addext subjectAltName=IP:127.0.0.1 \
                   -keyout endpoint.key -out endpoint.pem";
    assert!(Command::new("openssl").args(request.split(' ')).current_dir(folder).output().unwrap().status.success());
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    tls.set_certificate_chain_file(folder.join("endpoint.pem")).unwrap();
    tls.set_private_key_file(folder.join("endpoint.key"), SslFiletype::PEM).unwrap();
    let (tls, listener) = (tls.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().filter_map(|client| tls.accept(client).ok()) {
            grant_token(BufReader::new(client)).ok();
        }
    });
    port
}

fn grant_token(mut client: BufReader<impl Read + Write>) -> std::io::Result<()> {
    let head: Vec<_> = client.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    client.read_exact(&mut [0; "grant_type=client_credentials".len()])?;
    let is_known = head.iter().any(|line| line.ends_with(&BASE64_STANDARD.encode(format!("tidemark:{SECRET}"))));
    let [header, claims] = [json!({ "alg": "none" }), json!({ "sub": "tidemark", "exp": now() / 1000 + 3600 })]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let token = json!({ "access_token": format!("{header}.{claims}.") }).to_string();
    let (status, body) = if is_known { ("200 OK", &*token) } else { ("401 Unauthorized", "{}") };
    let length = body.len();
    let reply =
        format!("HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}");
    client.get_mut().write_all(reply.as_bytes())
}

struct Hosted {
    folder: TempDir,
    port: u16,
    gateway: Proxy,
    token_port: u16,
}

impl Hosted {
    fn start() -> Hosted {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let (controller, sasl) = (port + 1, port + 2);
        let hosted = Hosted { token_port: token_endpoint(folder.path()), folder, port, gateway: Proxy::to(sasl) };
        let settings = format!(
            "listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller},SASL_PLAINTEXT://127.0.0.1:{sasl}
             advertised.listeners=PLAINTEXT://127.0.0.1:{port},SASL_PLAINTEXT://127.0.0.1:{}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
             sasl.enabled.mechanisms=OAUTHBEARER
             listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config=\
             org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";",
            hosted.gateway.port
        );
        std::fs::create_dir(hosted.folder.path().join("kafka")).unwrap();
        std::fs::write(hosted.folder.path().join("kafka/extra"), settings).unwrap();
        hosted.control("up");
        hosted
    }

    fn control(&self, verb: &str) {
        let own = [("STACK_DIR", self.folder.path().display().to_string()), ("KAFKA_PORT", self.port.to_string())];
        stack(&[verb, "kafka"], &[&own[..], &[("STACK_NODES", "1".into())]].concat());
    }

    fn login(&self, secret: &str) -> String {
        format!(
            "[kafka.properties]
             'security.protocol' = 'SASL_PLAINTEXT'
             'sasl.mechanism' = 'OAUTHBEARER'
             'sasl.oauthbearer.method' = 'oidc'
             'sasl.oauthbearer.token.endpoint.url' = 'https://127.0.0.1:{}/token'
             'sasl.oauthbearer.client.id' = 'tidemark'
             'sasl.oauthbearer.client.secret' = '{secret}'
             'https.ca.location' = '{}/endpoint.pem'",
            self.token_port,
            self.folder.path().display()
        )
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        self.control("kill");
    }
}

/// Enough for a snapshot. The pages repeat, so that the state stays as it is while the log grows.
fn feed(deployment: &Deployment) {
    let file = deployment.folder.path().join("events.jsonl");
    let line = |page| json!({ "ts": 1_569_837_600_000_u64, "page": format!("{page:05000}") }).to_string() + "\n";
    std::fs::write(&file, (0..1000).map(line).collect::<String>()).unwrap();
    deployment.lines(&["feed", file.to_str().unwrap()]);
}

#[test]
fn it_logs_in_by_oauth_outlasts_cut_logins_and_publishes_without_delete_records() {
    let tables = "time = 'ts'\nidle_after = '1s'\n[window.w]\ntumbling = '1h'\nvalues = { n = 'count', pages.distinct = 'page' }";
    let (mut deployment, hosted) = (Deployment::new(1, tables), Hosted::start());
    (deployment.kafka_port, deployment.kafka_settings) = (hosted.gateway.port, hosted.login(SECRET));
    hosted.gateway.set(WITHOUT_DELETE_RECORDS);
    let (mut worker, mut sent) = (deployment.start(), 0);
    let mut feed_and_await_result = || {
        feed(&deployment);
        sent += 1000;
        let count = || Some(deployment.try_lines(&["query", "window", "w"]).ok()?.first()?["values"]["n"].clone());
        until("the window has them all", || count() == Some(json!(sent)));
    };
    until("it has tried to trim", || {
        feed_and_await_result();
        worker.log().contains("the broker does not offer DeleteRecords")
    });

    hosted.gateway.set(Mode::CutAt("auth=Bearer"));
    hosted.gateway.cut();
    // This one has never logged in, so it has no reason to trust its settings.
    let newcomer = deployment.start();
    newcomer.await_log("waiting for it");
    assert!(hosted.gateway.swallowed() > 0);
    drop(newcomer);
    hosted.gateway.set(WITHOUT_DELETE_RECORDS);
    feed_and_await_result();
    assert!(worker.is_running() && !worker.log().contains(SECRET));
    worker.stop();

    deployment.kafka_settings = hosted.login("wrong");
    let log = deployment.refusal_to_run();
    assert!(log.lines().last().unwrap().contains("the token endpoint refused the login with status 401"), "{log}");
}
