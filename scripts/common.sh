# shellcheck shell=bash disable=SC2034
# What all the scripts share.

BUILD_DIR=${BUILD_DIR:-build}
# Debian's python3-* packages belong to this interpreter, which need not be the first on PATH.
PYTHON=/usr/bin/python3

note() {
    printf 'dev: %s\n' "$*" >&2
}

die() {
    note "$*"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}
