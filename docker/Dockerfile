# The official PostgreSQL image with wal-c. From the top of the source tree:
#   docker build -f docker/Dockerfile -t postgres-wal-c .
# BASE is any of that image's Debian variants, from 13 to 19.
ARG BASE=postgres:18-bookworm

# On the same base, so that the package is built against the libraries that it will find.
FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN ./dev package

FROM ${BASE}
COPY --from=build /src/build/wal-c_*.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/wal-c_*.deb tini \
        librnp0 openssh-client \
    && rm -rf /var/lib/apt/lists/* /tmp/wal-c_*.deb
COPY docker/wal-c-entrypoint.sh /usr/local/bin/

# With -s, tini adopts orphans even behind another init, such as that of `docker run --init`.
ENTRYPOINT ["tini", "-s", "--", "wal-c-entrypoint.sh"]
CMD ["postgres"]
