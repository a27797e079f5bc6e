# Adds railcheck to a training image that is based on Debian or Ubuntu. From the repository's top:
#
#   docker build -f deploy/kubernetes/Dockerfile --build-arg BASE=IMAGE -t IMAGE-railcheck .
ARG BASE

FROM rust:1-slim AS rust

# Built on the image that it will run in, so that it needs no newer C library than that has.
FROM ${BASE} AS build
USER root
COPY --from=rust /usr/local/cargo /opt/cargo
COPY --from=rust /usr/local/rustup /opt/rustup
ENV CARGO_HOME=/opt/cargo RUSTUP_HOME=/opt/rustup PATH=/opt/cargo/bin:$PATH
WORKDIR /src
COPY . .
RUN scripts/install build && cargo build --locked --release -p railcheck

FROM ${BASE}
COPY --from=build /src/target/release/railcheck /usr/local/bin/railcheck
