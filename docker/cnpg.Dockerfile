# The image of the CloudNativePG plugin for WAL-G, with wal-c in WAL-G's place. From the top of the source tree:
#   docker build -f docker/cnpg.Dockerfile --build-arg BASE=THE_PLUGINS_IMAGE -t cnpg-plugin-wal-c .
ARG BASE

# On the same base, so that the package is built against the libraries that it will find.
FROM ${BASE} AS build
USER root
WORKDIR /src
COPY . .
RUN ./dev package

FROM ${BASE}
USER root
COPY --from=build /src/build/wal-c_*.deb /src/docker/replace-wal-g.sh /tmp/wal-c/
RUN /tmp/wal-c/replace-wal-g.sh
# The plugin's own user.
USER 26:26
