# From the root of the repository: docker build --file deploy/Dockerfile --tag outlast .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --no-track --path crates/outlast-cli --root /out && strip /out/bin/outlast

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 outlast \
    && install --directory --owner outlast --mode 700 /var/lib/outlast \
    && mkdir /etc/outlast
COPY --from=build /out/bin/outlast /usr/local/bin/

USER 10001
# Mount an outlast.toml here, if you have one.
WORKDIR /etc/outlast
# This address is beyond loopback, so Outlast starts only if it is given OUTLAST_TOKEN.
ENV OUTLAST_DATA=/var/lib/outlast OUTLAST_LISTEN=0.0.0.0:3000
VOLUME /var/lib/outlast
EXPOSE 3000
HEALTHCHECK --start-period=1m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:3000/api/health"]
# tini reaps what agents' commands leave behind.
ENTRYPOINT ["tini", "--", "outlast"]
CMD ["serve"]
