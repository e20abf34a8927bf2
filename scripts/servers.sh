# shellcheck shell=bash
# Finding PostgreSQL and S3 servers, and fetching from conda-forge or Debian what the distribution lacks.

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

# conda-forge has no later PostgreSQL. Debian's unstable and experimental suites have the next one early.
NEWEST_ON_CONDA_FORGE=18
# What such a server needs in newer versions than a stable Debian has.
UNSTABLE_LIBRARIES=(libc6 libstdc++6 libgcc-s1 libldap2 libsasl2-2 liburing2 libxml2-16 libssl3t64 libnuma1)

# unstable_apt FOLDER PROGRAM ARGUMENT...: runs apt on FOLDER's sources and state, not on the machine's.
unstable_apt() {
    "$2" -qq -o "Dir::Etc::SourceList=$1/sources.list" -o "Dir::Etc::SourceParts=$1/none" \
        -o "Dir::State::Lists=$1/lists" -o "Dir::State::Status=$1/status" -o "Dir::Cache=$1" \
        -o Acquire::Languages=none "${@:3}"
}

# unstable_unpack MAJOR PREFIX: unpacks a server with its own libc, and makes its programs use that.
unstable_unpack() {
    local major=$1 prefix=$2 state=$2/apt mirror icu release file loader libraries
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
    [[ -n $mirror ]] ||
        die "apt knows no Debian mirror; PostgreSQL $major needs Debian and \`apt-get update\`, or PG_BINDIRS"
    mkdir -p "$state"/{none,lists/partial} && cd "$state" && touch status || return
    printf "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n" \
        "$mirror" sid "$mirror" experimental >sources.list
    unstable_apt "$state" apt-get update || return
    icu=$(unstable_apt "$state" apt-cache depends "postgresql-$major" | grep -o -m 1 'libicu[0-9]*') || return
    release=$(unstable_apt "$state" apt-cache show --no-all-versions "postgresql-$major" | sed -n 's/^Version: //p')
    unstable_apt "$state" apt-get download "postgresql-$major" "postgresql-client-$major" "$icu" \
        "libpq5=$release" "${UNSTABLE_LIBRARIES[@]}" || return
    for file in *.deb; do
        dpkg-deb -x "$file" "$prefix" || return
    done
    loader=$(find "$prefix/usr/lib" -type f -name 'ld-linux*') libraries=${loader%/*}
    for file in "$prefix/usr/lib/postgresql/$major"/bin/*; do
        [[ $(head -c 4 "$file") != *ELF ]] ||
            patchelf --set-interpreter "$loader" --force-rpath --set-rpath "$libraries" "$file" || return
    done
    rm -rf "$state"
}

# unstable_install MAJOR: makes sure of $DEV_CACHE/postgresql-MAJOR, or fails if it cannot be had.
unstable_install() (
    local prefix=$DEV_CACHE/postgresql-$1
    [[ -e $prefix/.complete ]] && return
    install_packages patchelf || return 1

    umask 022
    mkdir -p "$DEV_CACHE" && exec 9>"$DEV_CACHE/.lock" && flock 9 || return 1
    [[ -e $prefix/.complete ]] && return
    note "installing PostgreSQL $1 from Debian's unstable and experimental suites into $prefix"
    rm -rf "$prefix"
    unstable_unpack "$1" "$prefix" >&2 && touch "$prefix/.complete"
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
            if ((major > NEWEST_ON_CONDA_FORGE)); then
                unstable_install "$major" || die "could not get PostgreSQL $major; set PG_BINDIRS to where it is"
                PG_BINDIRS+=:$DEV_CACHE/postgresql-$major/usr/lib/postgresql/$major/bin
            elif conda_install "postgresql-$major" "postgresql=$major"; then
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
