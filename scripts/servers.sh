# shellcheck shell=bash
# Finding PostgreSQL and S3 servers, and fetching from conda-forge what the distribution lacks.

# Root's home is closed to the user that runs the servers.
if ((EUID == 0)); then
    DEV_CACHE=${DEV_CACHE:-/var/cache/wal-c-dev}
else
    DEV_CACHE=${DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/wal-c-dev}
fi

# conda_install NAME PACKAGE: makes sure of $DEV_CACHE/NAME, or fails if it cannot be had.
conda_install() (
    local prefix=$DEV_CACHE/$1 conda
    [[ -e $prefix/.complete ]] && return
    conda=$(type -P micromamba mamba conda | head -n 1)
    [[ -n $conda ]] || return 1

    umask 022
    mkdir -p "$DEV_CACHE" && exec 9>"$DEV_CACHE/.lock" && flock 9 || return 1
    [[ -e $prefix/.complete ]] && return
    note "installing $2 from conda-forge into $prefix"
    rm -rf "$prefix"
    "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge "$2" >&2 &&
        touch "$prefix/.complete"
)

left_out() {
    note "LEFT OUT: $1. It comes from conda-forge, through micromamba, mamba or conda on PATH."
}

# find_program VARIABLE PROGRAM PACKAGE: exports where PROGRAM is, unless VARIABLE says so already.
find_program() {
    local path=${!1:-}
    [[ -n $path ]] || path=$(type -P "$2") || { conda_install "$3" "$3" && path=$DEV_CACHE/$3/bin/$2; } ||
        die "found no $2; set $1, or put micromamba, mamba or conda on PATH to get it from conda-forge"
    export "$1=$path"
}

# find_servers [MAJOR...]: exports PG_BINDIRS, a list like PATH with the distribution's versions and those
# asked for, and MINIO_BINARY, which is empty if there is none. A value that is already set is kept.
find_servers() {
    local major bindir
    if [[ -z ${PG_BINDIRS:-} ]]; then
        PG_BINDIRS=
        for bindir in /usr/lib/postgresql/*/bin; do
            [[ ! -x $bindir/postgres ]] || PG_BINDIRS+=:$bindir
        done
        for major; do
            [[ ! -x /usr/lib/postgresql/$major/bin/postgres ]] || continue
            if conda_install "postgresql-$major" "postgresql=$major"; then
                PG_BINDIRS+=:$DEV_CACHE/postgresql-$major/bin
            else
                left_out "PostgreSQL $major"
            fi
        done
        PG_BINDIRS=${PG_BINDIRS#:}
        [[ -n $PG_BINDIRS ]] || die "found no PostgreSQL; set PG_BINDIRS to the directory that holds initdb"
    fi
    export PG_BINDIRS
    find_minio
}

find_minio() {
    if [[ ! -v MINIO_BINARY ]] && ! MINIO_BINARY=$(type -P minio); then
        if conda_install minio minio-server; then
            MINIO_BINARY=$DEV_CACHE/minio/bin/minio
        else
            left_out "MinIO, and with it S3; using the directory store only"
        fi
    fi
    export MINIO_BINARY
}
