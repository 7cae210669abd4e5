# Build from the repository's root: docker build -f ops/Dockerfile -t tidemark .
FROM rust:1.100-bookworm AS build
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends cmake && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/tidemark

# Time zones are inside the binary.
FROM debian:bookworm-slim
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/tidemark /usr/local/bin/tidemark
ENV TIDEMARK_CONFIG=/etc/tidemark/tidemark.toml
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["tidemark"]
CMD ["run"]
