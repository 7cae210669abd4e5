//! Redis Cluster, Sentinel and one moving address, with a master that goes while its replica is behind.

use serde_json::json;

use crate::harness::*;
use crate::proxy::Proxy;

const ANALYZERS: &str = "[analyzer.a]\nkey = 'page'\nwindow = '1h'\n[analyzer.b]\nkind = 'uv'\nof = 'page'\nwindow = '1h'\n[analyzer.c]\nkind = 'pv'\nwindow = '1h'";

fn info(redis: &OwnRedis, field: &str) -> String {
    redis.run::<redis::InfoDict>(&["INFO"]).get(field).unwrap_or_default()
}

fn urls<'a>(servers: impl IntoIterator<Item = &'a OwnRedis>) -> serde_json::Value {
    servers.into_iter().map(|server| format!("redis://127.0.0.1:{}", server.port)).collect()
}

fn fail_over(deployment: &Deployment, master: &OwnRedis, replica: &OwnRedis) {
    let send =
        |from: usize| deployment.send_all((from..from + 10).map(|page| json!({ "page": format!("{{{page}}}") })));
    let _worker = deployment.start();
    send(0);
    deployment.await_read(10);
    until("the replica has it all", || {
        info(replica, "master_link_status") == "up" && replica.run::<u64>(&["DBSIZE"]) == master.run::<u64>(&["DBSIZE"])
    });

    // A wrong password keeps the replica from catching up.
    replica.run::<()>(&["CONFIG", "SET", "masterauth", "wrong"]);
    master.run::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
    send(10);
    deployment.await_read(20);
    assert!(replica.run::<u64>(&["DBSIZE"]) < master.run::<u64>(&["DBSIZE"]));
    master.control("kill");
    send(20);
    deployment.await_read(30);
    assert_eq!(info(replica, "role"), "master");
    assert_eq!(["a", "b", "c"].map(|name| deployment.latest(name, &[])), [30; 3].map(|count| Some(json!(count))));
}

#[test]
fn a_sentinel_promotes_a_stale_replica_and_the_counts_stay_exact() {
    let master = OwnRedis::with("repl-diskless-sync-delay 0");
    let replica = OwnRedis::with(&format!("replicaof 127.0.0.1 {}", master.port));
    until("the replica is attached", || info(&replica, "master_link_status") == "up");
    let sentinel = OwnRedis::with(&format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 3000",
        master.port
    ));
    let mut deployment = Deployment::new(1, ANALYZERS);
    deployment.redis_settings = Some(format!("sentinels = {}, master = 'main'", urls([&sentinel])));
    fail_over(&deployment, &master, &replica);
}

#[test]
fn a_cluster_promotes_a_stale_replica_and_the_counts_stay_exact() {
    let buses = [(); 4].map(|()| free_port());
    let nodes = buses.map(|bus| {
        OwnRedis::with(&format!("cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 2000\ncluster-replica-validity-factor 0\nrepl-diskless-sync-delay 0"))
    });
    for (node, slots) in nodes.iter().zip([["0", "5000"], ["5001", "10000"], ["10001", "16383"]]) {
        node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]]);
    }
    nodes[1..].iter().for_each(|node| {
        node.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port.to_string(), &buses[0].to_string()])
    });
    let is_formed = |node: &OwnRedis| {
        ["cluster_state:ok", "cluster_known_nodes:4"]
            .iter()
            .all(|sign| node.run::<String>(&["CLUSTER", "INFO"]).contains(sign))
    };
    until("the cluster is formed", || nodes.iter().all(is_formed));

    let mut deployment = Deployment::new(1, ANALYZERS);
    deployment.redis_port = nodes[0].port;
    assert!(deployment.refusal_to_run().contains("set cluster = true"));
    deployment.redis_settings = Some(format!("url = {}, cluster = true", urls(&nodes)));
    let slot: usize = nodes[0].run(&["CLUSTER", "KEYSLOT", &format!("{}:a", deployment.name)]);
    let master = &nodes[usize::from(slot > 5000) + usize::from(slot > 10_000)];
    nodes[3].run::<()>(&["CLUSTER", "REPLICATE", &master.run::<String>(&["CLUSTER", "MYID"])]);
    fail_over(&deployment, master, &nodes[3]);
}

#[test]
fn after_a_failover_behind_one_address_http_answers_from_the_new_master() {
    let (old, new) = (OwnRedis::start(), OwnRedis::with("repl-diskless-sync-delay 0"));
    let (mut deployment, address) = (Deployment::new(1, "[analyzer.a]\nwindow = '1h'"), Proxy::to(old.port));
    deployment.redis_port = address.port;
    let worker = deployment.start();
    let url = format!("{}/v1/analyzer/a?at=latest", worker.url());
    let await_count =
        |count: u64| until("HTTP has the count", || get(&url, &[]).1.contains(&format!("\"value\":{count},")));
    deployment.send_all(vec![json!({}); 10]);
    await_count(10);

    // The old master keeps its clients' connections open.
    address.redirect(new.port);
    old.run::<()>(&["REPLICAOF", "127.0.0.1", &new.port.to_string()]);
    deployment.send_all(vec![json!({}); 5]);
    await_count(15);
}
