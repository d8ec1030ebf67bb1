# From the repository's root: docker build -f containers/Dockerfile -t gcscache .
# The package needs the libraries of the release that it is built on, so both stages start from one image.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
COPY . /src
RUN cp "$(/src/scripts/install --package-only)" /gcscache.deb

FROM ${BASE}
COPY --from=build /gcscache.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/gcscache.deb && \
    rm -rf /tmp/gcscache.deb /var/lib/apt/lists/* && \
    install -d -o 7427 -g 7427 -m 0700 /var/cache/gcscache /var/lib/gcscache
# A number, so that Kubernetes can tell that it is not root.
USER 7427:7427
ENV XDG_CACHE_HOME=/var/cache XDG_STATE_HOME=/var/lib
EXPOSE 7427
ENTRYPOINT ["gcscache"]
CMD ["serve"]
