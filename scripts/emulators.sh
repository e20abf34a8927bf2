# shellcheck shell=bash
# Finding the emulators of Azure Blob Storage and Google Cloud Storage, and building them into $DEV_CACHE.

AZURITE_RELEASE=3.37.0
FAKE_GCS_RELEASE=v1.56.1

# install_once NAME COMMAND...: makes sure of $DEV_CACHE/NAME, which the command fills.
install_once() (
    local prefix=$DEV_CACHE/$1
    [[ -e $prefix/.complete ]] && return
    umask 022
    mkdir -p "$prefix" && exec 9>"$prefix/.lock" && flock 9 || return 1
    [[ -e $prefix/.complete ]] && return
    note "installing $1 into $prefix, which can take several minutes"
    "${@:2}" >&2 && touch "$prefix/.complete"
)

# Exports AZURITE_NODE and AZURITE_SCRIPT. Under an older Node.js, npm would pick an Azurite that lacks CRC-64.
find_azurite() {
    local node=$DEV_CACHE/nodejs-22/bin prefix=$DEV_CACHE/azurite-$AZURITE_RELEASE
    if [[ -z ${AZURITE_SCRIPT:-} ]]; then
        conda_install nodejs-22 nodejs=22 || die "Azurite needs Node.js 22; put micromamba, mamba or conda on PATH"
        PATH=$node:$PATH install_once "${prefix##*/}" \
            npm install --ignore-scripts --no-audit --no-fund --prefix "$prefix" "azurite@$AZURITE_RELEASE" ||
            die "could not install Azurite; set AZURITE_SCRIPT to its azurite-blob, and AZURITE_NODE to Node.js"
    fi
    export AZURITE_NODE=${AZURITE_NODE:-$node/node}
    export AZURITE_SCRIPT=${AZURITE_SCRIPT:-$prefix/node_modules/.bin/azurite-blob}
}

# Exports FAKE_GCS_BINARY.
find_fake_gcs_server() {
    local prefix=$DEV_CACHE/fake-gcs-server-$FAKE_GCS_RELEASE go
    if [[ -z ${FAKE_GCS_BINARY:-} && ! -e $prefix/.complete ]]; then
        go=$(type -P go) || { conda_install go go-nocgo && go=$DEV_CACHE/go/bin/go; } ||
            die "fake-gcs-server needs Go; put it, or micromamba, mamba or conda, on PATH"
        GOBIN=$prefix install_once "${prefix##*/}" \
            "$go" install "github.com/fsouza/fake-gcs-server@$FAKE_GCS_RELEASE" ||
            die "could not build fake-gcs-server; set FAKE_GCS_BINARY to where it is"
    fi
    export FAKE_GCS_BINARY=${FAKE_GCS_BINARY:-$prefix/fake-gcs-server}
}
