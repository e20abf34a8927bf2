#!/usr/bin/env bash
# Backs up a throwaway cluster under load, destroys it, rebuilds it and compares the data.
# ./dev demo provides WAL_C, PG_BINDIRS and MINIO_BINARY.
set -euo pipefail
source scripts/common.sh

# The user's own settings must not steer any of this towards a real server or archive.
unset "${!WALC_@}" "${!WALG_@}" "${!WALE_@}" "${!AWS_@}" "${!XDG_@}"
PATH=$(dirname "$WAL_C"):${PG_BINDIRS##*:}:$PATH
unset "${!PG@}"

work=$(mktemp -d /tmp/wal-c-demo.XXXXXX)
cd "$work"
export HOME=$work/home WALC_RUNTIME_DIR=$work/run PGHOST=$work PGUSER=postgres PGDATABASE=postgres
export AWS_EC2_METADATA_DISABLED=true LC_ALL=C.UTF-8
mkdir -m 700 "$HOME" "$WALC_RUNTIME_DIR"

clean_up() {
    local status=$? data job
    ((status == 0)) || tail -n 15 ./*.log new/log/startup.log >&2 || true
    for data in old new; do
        [[ ! -e $data/postmaster.pid ]] || pg_ctl stop -D "$data" -m immediate >/dev/null || true
    done
    for job in $(jobs -p); do
        kill "$job" 2>/dev/null || true
    done
    wait
    rm -rf "$work"
}
trap clean_up EXIT

bold='' plain=''
[[ ! -t 1 ]] || bold=$'\e[1m' plain=$'\e[0m'

say() {
    printf '\n%s# %s%s\n' "$bold" "$*" "$plain"
}

show() {
    printf '%s$ %s%s\n' "$bold" "$*" "$plain"
    "$@"
}

sql() {
    psql -XAtq -v ON_ERROR_STOP=1 -c "$1"
}

# await WHAT COMMAND...
await() {
    local deadline=$((SECONDS + 60))
    until "${@:2}"; do
        ((SECONDS < deadline)) || die "gave up waiting for $1"
        sleep 0.1
    done
}

is_true() {
    [[ $(sql "SELECT $1") == t ]]
}

is_listening() {
    (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

start_minio() {
    local port=$((20000 + RANDOM % 12000))
    while is_listening "$port"; do port=$((port + 1)); done
    export AWS_ENDPOINT=http://127.0.0.1:$port AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=demo
    AWS_SECRET_ACCESS_KEY=$(head -c 18 /dev/urandom | base64)
    export AWS_SECRET_ACCESS_KEY
    # MinIO takes a folder that it finds at start-up for a bucket.
    mkdir -p minio/demo
    MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_BROWSER=off \
        MINIO_UPDATE=off "$MINIO_BINARY" server --quiet --address "127.0.0.1:$port" minio &>minio.log &
    await MinIO curl -fs --noproxy '*' "$AWS_ENDPOINT/minio/health/cluster"
}

contents() {
    local table
    for table in pgbench_{accounts,branches,tellers,history}; do
        sql "SELECT format('%-17s %7s rows, hash %s', '$table', count(*), sum(hashtext(t::text))) FROM $table t"
    done
}

if [[ -n $MINIO_BINARY ]]; then
    start_minio
    archive=s3://demo/prod
    say "MinIO stands in for S3 at $AWS_ENDPOINT; the AWS_* variables point there."
else
    archive=$work/archive
    say "Without MinIO, the archive is a directory."
fi

say "Start a throwaway cluster: $(postgres --version)."
initdb --username=postgres --auth=trust --data-checksums --no-sync old >/dev/null
printf '%s\n' "listen_addresses = ''" "unix_socket_directories = '$work'" \
    "dynamic_shared_memory_type = mmap" >>old/postgresql.conf
show pg_ctl start -s -D old -l old.log
show pgbench --initialize --quiet --scale=10 2>pgbench.log

say "Turn archiving on, and prove that it works."
show wal-c init --archive "$archive"
show pg_ctl restart -s -D old -l old.log
show wal-c check

say "Take a backup while pgbench writes."
pgbench --no-vacuum --client=2 --time=600 &>pgbench.log &
load=$!
await pgbench is_true "count(*) > 0 FROM pgbench_history"
show wal-c backup-push old
show wal-c backup-list

say "Write for a little longer, so that the last transactions are only in the WAL."
sleep 2
kill "$load"
await "pgbench to leave" is_true "count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'"
segment=$(sql "SELECT pg_walfile_name(pg_switch_wal())")
await "$segment to be archived" is_true "last_archived_wal >= '$segment' FROM pg_stat_archiver"
contents | tee before

say "Lose the node, with its disk and its saved settings."
show pg_ctl stop -s -D old -m immediate
show rm -rf old home run
mkdir -m 700 "$HOME" "$WALC_RUNTIME_DIR"

say "Rebuild it from the archive, without waiting for the download. The limit makes so little data take a while."
show wal-c restore new --archive "$archive" --instant --network-rate-limit 2MB

say "It answers and takes writes at once, and fetches the pages that it needs first."
show psql -Xc "UPDATE pgbench_accounts SET abalance = abalance WHERE aid = 777777 RETURNING aid, abalance"

say "The rest arrives in the background. Then nothing of the fill remains, and the server was never restarted."
show wal-c fill new
leftovers=$(find new -name 'wal-c.fill' -o -name '*wal-c.unfinished' -o -type l)
[[ -z $leftovers ]] || die "the fill has left $leftovers"
contents | tee after
show diff before after
say "Every transaction is back."
