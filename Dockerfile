# docs/guides/containers.md describes this image. Build it with: docker build -t corelog .

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked \
    && packaging/container/lay-out target/release/corelog /image

FROM scratch
COPY --from=build /image/system /
# Kafka's images keep their data in /var/lib/kafka/data, so a Compose file's volume still holds it.
COPY --from=build --chown=65532:65532 /image/state /var/lib/kafka
ENV PATH=/usr/bin
ENV CORELOG_CONFIG=/etc/corelog/corelog.toml
ENV CORELOG_KAFKA_VARIABLES=true
ENV CORELOG_METRICS_LISTEN=0.0.0.0:9644
USER 65532:65532
WORKDIR /var/lib/kafka
VOLUME ["/var/lib/kafka/data"]
EXPOSE 9092 9644
HEALTHCHECK --interval=5s --timeout=5s --start-period=2m CMD ["corelog", "health"]
ENTRYPOINT ["corelog"]
CMD ["serve"]
