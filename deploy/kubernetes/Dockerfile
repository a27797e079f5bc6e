# railcheck's own image. From the repository's top:
#
#   docker build -f deploy/kubernetes/Dockerfile -t railcheck:0.1.0 .

# Jobs copy the binary into their own images, so it is the one that needs only glibc 2.28.
FROM --platform=linux/amd64 rust:1-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN make dist MACHINES=$([ "$TARGETARCH" = arm64 ] && echo aarch64 || echo x86_64) && \
    mkdir /release && tar -C /release --strip-components=1 -xf dist/*.tar.gz

FROM debian:12-slim AS files
COPY --from=build /release /release
COPY deploy/kubernetes/fill-image scripts/packages/image /src/
RUN apt-get update && apt-get install -y --no-install-recommends $(sed 's/#.*//' /src/image) && \
    /src/fill-image /release/bin/railcheck /image && \
    install -Dm644 -t /image/usr/share/doc/railcheck /release/share/doc/railcheck/copyright \
        /release/share/doc/railcheck/NOTICE && \
    gzip /image/usr/share/doc/railcheck/NOTICE

FROM scratch
COPY --from=files /image /
USER 65532:65532
ENTRYPOINT ["railcheck"]
