#!/bin/sh
# For building an image: installs the .deb that lies beside this script, and links wal-g to wal-c.
set -eu
here=$(dirname "$0")

if ! wal_g=$(command -v wal-g); then
    echo "the base image has no wal-g to replace; is BASE the right image, and not a compressed Spilo?" >&2
    exit 1
fi
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$here"/wal-c_*.deb \
    librnp0 liblzo2-2 openssh-client
mv "$wal_g" "$wal_g.stock"
ln -s /usr/bin/wal-c "$wal_g"
rm -rf /var/lib/apt/lists/* "$here"
