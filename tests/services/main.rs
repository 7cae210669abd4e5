//! The built binary and the library against real Kafka, Cassandra and Redis. `ops/test` starts them and runs this.

mod analyzers;
mod changes;
mod chaos;
mod clients;
mod confluent;
mod eviction;
mod examples;
mod explode;
mod expressions;
mod failover;
mod faults;
mod findings;
mod harness;
mod heavy_reads;
mod hosted;
mod http;
mod judge;
mod large_state;
#[path = "../support/naive.rs"]
mod naive;
mod proxy;
mod queries;
mod reading;
mod rebuilds;
mod records;
mod removed_windows;
mod sampling;
mod schemas;
mod secured;
mod series;
mod story;
mod upgrade;
mod watching;
mod workers;
mod wrong_clocks;
