# Kafka, Cassandra, Redis and a worker on config/example.toml, for one machine. The ports are the usual ones, so a
# tidemark on the host reaches the same services with the same file.
name: tidemark

services:
  kafka:
    image: apache/kafka:4.2.2  # 4.3.0 to 4.4.0 can leave a transaction open for ever (KAFKA-20734)
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  cassandra:
    image: cassandra:5.0
    ports: ["127.0.0.1:9042:9042"]
    environment:
      MAX_HEAP_SIZE: 1G
    volumes: ["cassandra:/var/lib/cassandra"]
    healthcheck:
      test: [CMD, cqlsh, --execute, "SELECT release_version FROM system.local"]
      interval: 10s
      timeout: 20s
      retries: 30

  redis:
    image: redis:7.4
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      retries: 12

  # It starts only with `docker compose --profile registry up`.
  registry:
    image: apicurio/apicurio-registry:3.3.3
    profiles: [registry]
    ports: ["127.0.0.1:8081:8080"]  # Confluent's API is at http://127.0.0.1:8081/apis/ccompat/v7

  worker:
    build:
      context: .
      dockerfile: ops/Dockerfile
    ports: ["127.0.0.1:9464:9464"]
    environment:
      KAFKA_HOST: kafka
      KAFKA_PORT: 19092
      CASSANDRA_HOST: cassandra
      REDIS_HOST: redis
      HTTP_LISTEN: 0.0.0.0:9464
      HTTP_TOKEN: ${HTTP_TOKEN:-}
    volumes: ["./config/example.toml:/etc/tidemark/tidemark.toml:ro", "scratch:/var/tmp"]
    read_only: true
    restart: on-failure
    stop_grace_period: 30s
    depends_on:
      kafka: { condition: service_healthy }
      cassandra: { condition: service_healthy }
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, tidemark, check]
      interval: 30s
      timeout: 20s

volumes:
  kafka:
  cassandra:
  scratch:
