//! The worked examples in `config/`.

use serde_json::{Value, json};

use crate::confluent::*;
use crate::harness::*;

fn tables_of(file: &str) -> String {
    file.split_once("\ntopics = ").unwrap().1.split_once('\n').unwrap().1.into()
}

/// Runs the events through a file's stream and tables.
fn run(file: &str, events: impl IntoIterator<Item = Value>) -> Deployment {
    let deployment = Deployment::new(1, &tables_of(file));
    deployment.send_all(events);
    deployment.catch_up();
    deployment
}

#[test]
fn api_errors() {
    let request = |(status, latency_ms)| json!({ "time": "2019-09-30T10:04:00Z", "endpoint": "/v1/pay", "status": status, "latency_ms": latency_ms });
    let api = run(include_str!("../../config/api-errors.toml"), [(200, 100), (503, 100), (500, 900)].map(request));
    assert_eq!(api.latest("errors", &["--key", "/v1/pay"]), Some(json!(2)));
    assert_eq!(api.latest("worst", &[]), Some(json!([{ "item": "/v1/pay", "score": 2, "rank": 1 }])));
    assert_eq!(
        api.lines(&["query", "series", "failures", "--index", "/v1/pay", "--reverse", "--limit", "20"]).len(),
        2
    );
    let health = api.lines(&["query", "window", "health", "--key", "/v1/pay"]);
    assert!(
        health.len() == 5
            && health.iter().all(|hop| hop["values"]["requests"] == 3
                && (hop["values"]["p99_ms"].as_f64().unwrap() - 100.0).abs() <= 1.0)
    );
}

#[test]
fn site_analytics() {
    let view = |(minute, page): (i64, &str)| json!({ "ts": 1_569_837_600_000 + minute * 60_000, "user": { "id": "u7" }, "page": page, "referrer": "search" });
    let site = run(
        include_str!("../../config/site-analytics.toml"),
        [(0, "/home"), (29, "/pricing"), (59, "/home")].map(view),
    );
    let visits: Value = site
        .lines(&["query", "window", "visits", "--key", "u7"])
        .into_iter()
        .map(|visit| visit["values"].clone())
        .collect();
    assert_eq!(visits, json!([{ "views": 2, "pages": 2 }, { "views": 1, "pages": 1 }]));
    let day = site.lines(&["query", "window", "daily"]).remove(0);
    assert_eq!(
        json!([day["start"], day["values"]]),
        json!(["2019-09-29T22:00:00Z", { "views": 3, "visitors": 1, "referrers": [{ "item": "search", "count": 3 }] }])
    );
    assert_eq!(site.latest("online", &["--key", "/home"]), Some(json!(1)));
}

#[test]
fn change_feed() {
    let order = |due: &str| json!({ "id": 17, "customer": "c4", "due": due });
    let (first, later) = (order("2020-10-02T12:00:00Z"), order("2099-10-02T12:00:00Z"));
    let orders = run(
        include_str!("../../config/change-feed.toml"),
        [json!({ "before": null, "after": first }), json!({ "before": first, "after": later })],
    );
    for bound in ["0", "now"] {
        assert_eq!(
            orders
                .lines(&["query", "series", "due", "--index", "c4", "--from", bound])
                .into_iter()
                .map(|line| line["item"].clone())
                .collect::<Value>(),
            json!([later])
        );
    }
}

#[test]
fn web_logs() {
    let line = |(target, status, bytes, agent): (&str, &str, &str, Option<&str>)| {
        let request = format!("GET {target} HTTP/1.1");
        json!({ "time": "30/Sep/2019:10:04:00 +0000", "request": request, "status": status, "bytes": bytes, "user-agent": agent })
    };
    let lines = [
        ("/shop?ref=mail", "200", "700", Some("Firefox")),
        ("/shop", "304", "-", None),
        ("/shop", "200", "700", Some("ExampleBot/2.1")),
        ("/gone?a=1", "404", "5", Some("Firefox")),
    ];
    let web = run(include_str!("../../config/web-logs.toml"), lines.map(line));
    assert_eq!(
        web.lines(&["query", "window", "pages", "--key", "/shop"])[0]["values"],
        json!({ "views": 2, "bytes": 700 })
    );
    assert_eq!(web.latest("missing", &[]), Some(json!([{ "item": "/gone", "score": 1, "rank": 1 }])));
    let ledger = web.lines(&["status"]).into_iter().find(|line| line["kind"] == "partition").unwrap()["ledger"].clone();
    assert_eq!(json!([ledger["accepted"], ledger["filtered"], ledger["unusable"]]), json!([3, 1, 0]));
}

#[test]
fn otlp_logs() {
    let resource = |name: &str, scopes: &[&[u8]]| {
        let line = |severity: &u8| json!({ "timeUnixNano": "1569837840000000000", "severityNumber": severity });
        let scopes: Value =
            scopes.iter().map(|scope| json!({ "logRecords": scope.iter().map(line).collect::<Value>() })).collect();
        json!({ "resource": { "attributes": [{ "key": "service.name", "value": { "stringValue": name } }] }, "scopeLogs": scopes })
    };
    let batch = json!({ "resourceLogs": [resource("checkout", &[&[9, 17], &[], &[21]]), resource("search", &[&[9]])] });
    let logs = run(include_str!("../../config/otlp-logs.toml"), [batch]);
    let values = |service| logs.lines(&["query", "window", "lines", "--key", service]).remove(0)["values"].take();
    assert_eq!(
        ["checkout", "search"].map(values),
        [json!({ "lines": 3, "errors": 2 }), json!({ "lines": 1, "errors": 0 })]
    );
    let errors = logs.lines(&["query", "series", "errors", "--index", "checkout"]);
    let severity = |line: &Value| line["item"]["resourceLogs"]["scopeLogs"]["logRecords"]["severityNumber"].clone();
    assert_eq!(errors.iter().map(severity).collect::<Value>(), json!([17, 21]));
}

#[test]
fn debezium_orders() {
    let tables = tables_of(include_str!("../../config/debezium-orders.toml")) + &registry_table();
    let shop = Deployment::new(1, &tables);
    let price = json!({ "type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2 });
    let placed = json!({ "type": "long", "connect.name": "io.debezium.time.MicroTimestamp" });
    let row = avro_record(
        "Value",
        json!({ "id": "int", "customer": "string", "price": price, "quantity": "int", "placed": placed }),
    );
    let envelope =
        json!({ "before": ["null", row], "after": ["null", "Value"], "op": "string", "ts_ms": ["null", "long"] });
    let order = |id, price: &str, quantity| json!({ "id": id, "customer": "c4", "price": { "$decimal": price }, "quantity": quantity, "placed": 1_569_837_600_000_000_i64 });
    let change = |(id, op, before, after)| json!({ "key": { "id": id }, "value": { "before": before, "after": after, "op": op, "ts_ms": 1_569_837_600_000_i64 } });
    let changes = [
        (1, "c", Value::Null, order(1, "0.10", 1)),
        (2, "c", Value::Null, order(2, "19.99", 3)),
        (3, "c", Value::Null, order(3, "0.20", 1)),
        (1, "u", order(1, "0.10", 1), order(1, "0.10", 7)),
        (2, "d", order(2, "19.99", 3), Value::Null),
    ];
    let (key, value) = (avro_record("Key", json!({ "id": "int" })), avro_record("Envelope", envelope));
    produce(&shop, json!({ "key": { "avro": key }, "value": { "avro": value }, "records": changes.map(change) }));
    shop.catch_up();
    assert_eq!(
        shop.lines(&["query", "window", "revenue", "--key", "c4"])[0]["values"],
        json!({ "changes": 5, "revenue": 0.9 })
    );
    let orders = shop.lines(&["query", "series", "orders", "--index", "c4"]);
    let kept: Value = orders.iter().map(|line| json!([line["item"]["price"], line["item"]["quantity"]])).collect();
    assert_eq!(kept, json!([[0.1, 7], [0.2, 1]]));
}

fn alerts_of(deployment: &Deployment) -> Value {
    let alerts = deployment.lines(&["watch", "alerts", "--from-start", "--until-end"]);
    alerts.iter().map(|alert| json!([alert["kind"], alert["key"], alert["start"]])).collect()
}

#[test]
fn error_rate() {
    let request = |service, status| json!({ "time": "2019-09-30T10:04:00Z", "service": service, "status": status });
    let twenty = |service, errors| (0..20).map(move |number| request(service, if number < errors { 503 } else { 200 }));
    let services = run(include_str!("../../config/error-rate.toml"), twenty("checkout", 2).chain(twenty("search", 1)));
    let raised = json!(["raised", "checkout", "2019-09-30T10:04:00Z"]);
    assert_eq!(alerts_of(&services), json!([raised]));
    services.send_all(twenty("checkout", 0));
    services.catch_up();
    assert_eq!(alerts_of(&services), json!([raised, ["withdrawn", "checkout", "2019-09-30T10:04:00Z"]]));
}

#[test]
fn quiet_sensors() {
    let reading = json!({ "at": "2019-09-30T10:04:00Z", "sensor": "boiler", "celsius": 61.5 });
    let plant = run(include_str!("../../config/quiet-sensors.toml"), [reading]);
    let alerts = alerts_of(&plant);
    assert_eq!(
        json!([alerts[0], alerts.as_array().unwrap().len()]),
        json!([["raised", "boiler", "2019-09-30T10:05:00Z"], 288])
    );
    assert_eq!(
        plant.lines(&["query", "window", "readings", "--latest"])[0]["values"],
        json!({ "readings": 0, "celsius": null })
    );
}

#[test]
fn monthly_revenue() {
    let sale = |(placed, sku, total)| json!({ "placed": placed, "country": "IN", "sku": sku, "total": total });
    let sales = [
        ("2019-09-30T18:29:59Z", "tea", 0.1),
        ("2019-09-30T18:30:00Z", "tea", 0.1),
        ("2019-10-31T18:29:59Z", "pot", 0.2),
    ];
    let shop = run(include_str!("../../config/monthly-revenue.toml"), sales.map(sale));
    let october = shop.lines(&["query", "window", "monthly", "--from", "2019-10-01"]).remove(0);
    let sellers = json!([{ "item": "pot", "score": 0.2 }, { "item": "tea", "score": 0.1 }]);
    assert_eq!(
        json!([october["start"], october["end"], october["values"]]),
        json!(["2019-09-30T18:30:00Z", "2019-10-31T18:30:00Z", { "orders": 2, "revenue": 0.3, "basket": 0.15, "sellers": sellers }])
    );
}

#[test]
fn price_candles() {
    let trade = |(second, price, size): (u8, u8, u8)| json!({ "ts": format!("2019-09-30T10:04:0{second}Z"), "symbol": "ABC", "price": price, "size": size });
    let market = run(include_str!("../../config/price-candles.toml"), [(2, 14, 1), (3, 10, 2), (1, 12, 1)].map(trade));
    let csv = market.call(&["query", "window", "candles", "--key", "ABC", "--format", "csv"]).stdout;
    assert_eq!(
        str::from_utf8(&csv).unwrap(),
        "start,end,key,kind,revision,open,high,low,close,volume,turnover,average,spread\n\
         2019-09-30T10:04:00Z,2019-09-30T10:05:00Z,ABC,on_time,0,12,14,10,10,4,46,11.5,2\n"
    );
}
