# Built by `npm run image`, which stages the package as holdmq/.
# The base must have glibc: the lock on the data directory has no musl build.
ARG BASE_IMAGE=node:24-bookworm-slim
FROM ${BASE_IMAGE}

LABEL org.opencontainers.image.title="HoldMQ" org.opencontainers.image.licenses="Apache-2.0"
RUN mkdir -p /data && chown 1000:1000 /data && ln -s /opt/holdmq/dist/cli/main.js /usr/local/bin/holdmq
COPY holdmq /opt/holdmq

# With the second, `dev --insecure` can be reached through published ports.
ENV NODE_ENV=production HOLDMQ_HOST=0.0.0.0
# By number, so that Kubernetes can tell that it is not root. Only /data is ever written.
USER 1000:1000
WORKDIR /data
VOLUME /data
# Console, sidecar, namesrv, broker.
EXPOSE 8080 8081 9876 10911
ENTRYPOINT ["holdmq"]
CMD ["--help"]
