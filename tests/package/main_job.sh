#!/usr/bin/env bash
# main_job.sh PROGRAM [units]: follows docs/getting-started.md on a cluster of Debian's, and then loses the node.
# Root runs it in a throwaway system, with the archive's settings in its environment.
set -euxo pipefail
[[ -d /mnt/job ]] || exit 1
program=$1
major=$(ls /usr/lib/postgresql)
data=/var/lib/postgresql/$major/job
settings=(WALC_ARCHIVE="$WALC_ARCHIVE" WALC_S3_ENDPOINT="$WALC_S3_ENDPOINT" AWS_ACCESS_KEY_ID="$AWS_ACCESS_KEY_ID"
    AWS_SECRET_ACCESS_KEY="$AWS_SECRET_ACCESS_KEY" AWS_EC2_METADATA_DISABLED=true)
as_postgres=(setpriv --reuid=postgres --regid=postgres --init-groups
    env -i HOME=/var/lib/postgresql PATH=/usr/local/bin:/usr/bin:/bin)

sql() {
    "${as_postgres[@]}" psql -XAtq -v ON_ERROR_STOP=1 -h /run/postgresql -p "${2:-5432}" -c "$1"
}

await() {
    local deadline=$((SECONDS + 300))
    until "$@"; do
        ((SECONDS < deadline))
        sleep 0.5
    done
}

is_true() {
    [[ $(sql "SELECT $1") == t ]]
}

# Becomes what systemd would start for this service.
exec_unit() {
    local unit=/usr/lib/systemd/system/wal-c-$1.service
    grep -x User=postgres "$unit"
    exec "${as_postgres[@]}" bash -ac \
        "source $(sed -n 's/^EnvironmentFile=-//p' "$unit"); exec $(sed -n 's/^ExecStart=//p' "$unit")"
}

run_units() {
    local job services=()
    printf '%s\n' "PGDATA=$data" 'BACKUP_OPTIONS=--incremental' 'EXPIRE_OPTIONS="--keep-full 1"' \
        'DAEMON_OPTIONS=/run/wal-c/socket' >/etc/default/wal-c
    install -d -o postgres /run/wal-c
    for job in daemon receive; do
        exec_unit "$job" &
        services+=($!)
    done
    await test -S /run/wal-c/socket
    await is_true "count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'"
    for job in backup expire verify drill; do
        (exec_unit "$job")
    done
    for job in "${services[@]}"; do
        kill "$job"
        wait "$job"
    done
}

rm -rf "$data" "/etc/postgresql/$major" /var/lib/postgresql/{new,.config}
pg_createcluster "$major" job --port 5432 --start -- --data-checksums
sql 'CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, 100000) n'

"${as_postgres[@]}" "${settings[@]}" "$program" init
pg_ctlcluster "$major" job restart
"${as_postgres[@]}" "$program" check
"${as_postgres[@]}" "$program" backup-push "$data"
[[ ${2:-} != units ]] || run_units

sql 'UPDATE t SET md5 = md5(md5) WHERE n % 7 = 0'
before=$(sql 'SELECT count(*), sum(hashtext(t::text)) FROM t')
segment=$(sql 'SELECT pg_walfile_name(pg_switch_wal())')
await is_true "last_archived_wal >= '$segment' FROM pg_stat_archiver"
pg_ctlcluster "$major" job stop -m immediate
rm -r "$data" "/etc/postgresql/$major" /var/lib/postgresql/.config

"${as_postgres[@]}" "${settings[@]}" "$program" restore /var/lib/postgresql/new --start
after=$(sql 'SELECT count(*), sum(hashtext(t::text)) FROM t')
[[ $after == "$before" && $after == 100000\|* ]]

# The server must find the library that was installed with this program.
thin=/var/lib/postgresql/thin
"${as_postgres[@]}" "${settings[@]}" "$program" restore "$thin" --thin --as-copy --listen-port 5433
test -d "$thin/wal-c.fill"
[[ $(sql 'SELECT count(*), sum(hashtext(t::text)) FROM t' 5433) == "$before" ]]
"${as_postgres[@]}" "$program" discard "$thin"
set +x
echo 'Every row is back.'
