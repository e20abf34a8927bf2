# Spilo, with wal-c in WAL-G's place. From the top of the source tree:
#   docker build -f docker/spilo.Dockerfile --build-arg BASE=SPILOS_IMAGE -t spilo-wal-c .
ARG BASE

# On the same base, so that the package is built against the libraries that it will find.
FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN ./dev package

FROM ${BASE}
COPY --from=build /src/build/wal-c_*.deb /src/docker/replace-wal-g.sh /tmp/wal-c/
RUN /tmp/wal-c/replace-wal-g.sh
