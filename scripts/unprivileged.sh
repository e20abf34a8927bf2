# shellcheck shell=bash
# Running a job as someone whom PostgreSQL accepts.

# Not postgres, so that a mistake in a test cannot reach a real cluster on the same machine.
as_nobody() {
    setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
}

# within_reach VARIABLE DIRECTORY: if nobody cannot run the program that VARIABLE names, points it at a copy.
within_reach() {
    local program=${!1:-}
    if [[ -f $program ]] && ! as_nobody test -x "$program"; then
        cp "$program" "$2/"
        export "$1=$2/${program##*/}"
    fi
}

# Runs a command at the top of the source tree with WAL_C exported. For root, the tree is a temporary copy:
# the real one may lie in a closed directory.
run_unprivileged() {
    WAL_C=$(realpath -e "${WAL_C:-$BUILD_DIR/wal-c}")
    export WAL_C
    [[ -z ${WAL_G:-} ]] || WAL_G=$(realpath -e "$(type -P "$WAL_G" || echo "$WAL_G")")
    [[ -z ${WAL_G_CLIENT:-} ]] || WAL_G_CLIENT=$(realpath -e "$(type -P "$WAL_G_CLIENT" || echo "$WAL_G_CLIENT")")
    [[ -z ${EARLIER_WAL_C:-} ]] || EARLIER_WAL_C=$(realpath -e "$EARLIER_WAL_C")
    ((EUID == 0)) || exec "$@"

    STAGE=$(mktemp -d /tmp/wal-c-dev.XXXXXX)
    trap 'rm -rf "$STAGE"' EXIT
    mkdir "$STAGE/bin" "$STAGE/tree"
    # Status 1 only says that a file was edited meanwhile.
    { tar -c --exclude=./.git --exclude='./build*' --exclude=__pycache__ . || (($? == 1)); } |
        tar -x -C "$STAGE/tree"
    cp "$WAL_C" "$STAGE/bin/wal-c"
    local companion
    for companion in "${WAL_C%/*}"/{wal-c-client,../lib/wal-c/wal-c-fill.so,wal-c-fill.so}; do
        [[ ! -f $companion ]] || cp "$companion" "$STAGE/bin/"
    done
    WAL_C=$STAGE/bin/wal-c
    local variable
    for variable in WAL_G WAL_G_CLIENT {MINIO,GARAGE,SEAWEEDFS}_BINARY STORE_CONTRACT; do
        within_reach "$variable" "$STAGE/bin"
    done
    # It has the same name as ours.
    mkdir "$STAGE/bin/earlier"
    within_reach EARLIER_WAL_C "$STAGE/bin/earlier"
    chown -R nobody "$STAGE"
    (cd "$STAGE/tree" && as_nobody env -u TMPDIR HOME="$STAGE" USER=nobody LOGNAME=nobody "$@")
}
