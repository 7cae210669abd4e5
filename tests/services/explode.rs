//! Exploded events and computed fields in the stores, and their dead letters mended.

use rdkafka::Message;
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::harness::*;

const ORDERS: &str = "time = 'ts'
    id = 'order'
    explode = 'lines'
    strict = true
    fields = { revenue = 'lines.price * 2', shop = 'upper(name)' }
    [series.lines]
    bucket = '1h'
    index = 'shop'
    [analyzer.revenue]
    weight = 'revenue'
    where = \"header('channel') IS DISTINCT FROM 'test'\"";

#[test]
fn the_lines_of_an_order_keep_rows_of_their_own_even_when_mended() {
    let deployment = Deployment::new(1, ORDERS);
    let order = |id: &str, prices: Value| {
        let lines: Value = prices.as_array().unwrap().iter().map(|price| json!({ "price": price })).collect();
        json!({ "ts": 1_569_837_600, "order": id, "name": "a", "lines": lines })
    };
    deployment.send_all([order("o1", json!([0.1, "2,5", "3,5", 0.2]))]);
    let headers = OwnedHeaders::new().insert(rdkafka::message::Header { key: "channel", value: Some("test") });
    deployment.produce(
        BaseRecord::to(&deployment.topic).headers(headers).payload(order("o2", json!([9])).to_string().as_bytes()),
    );
    deployment.flush();
    deployment.catch_up();
    assert_eq!(deployment.latest("revenue", &[]), Some(json!(0.6)));

    let letters = deployment.messages("dead");
    let mended = letters.iter().map(|letter| str::from_utf8(letter.payload().unwrap()).unwrap().replace(",5", ".5"));
    deployment.send_all(mended.map(|text| text.parse::<Value>().unwrap()));
    deployment.catch_up();
    assert_eq!(deployment.latest("revenue", &[]), Some(json!(12.6)));
    let rows = || deployment.lines(&["query", "series", "lines", "--index", "A"]);
    assert_eq!(rows().len(), 5);
    assert!(rows().iter().all(|row| row["item"].get("revenue").is_none() && row["item"]["lines"].is_object()));

    block_on(async {
        let series = tidemark::series::Series::open(&deployment.config(), "lines").await.unwrap();
        series.put(&json!({ "ts": 1_569_837_600, "order": "o3", "name": "a" })).await.unwrap();
    });
    assert_eq!(rows().len(), 6);
}
