#!/usr/bin/env bash
# Stands in front of the official image's entrypoint: restores an empty volume from the archive, turns archiving
# on, and runs the daemon and regular backups beside the server. docs/docker.md describes it.
# There is no `set -u`, since the official functions read unset variables.
set -Eeo pipefail

# shellcheck source=/dev/null
source docker-entrypoint.sh

# Not in /var/run/postgresql, which containers often share.
SOCKET=/tmp/wal-c.socket
RETRY_SECONDS=5
BACKUP_CHECK_SECONDS=600
: "${BACKUP_EVERY:=24h}"

note() {
    printf 'wal-c-entrypoint: %s\n' "$*" >&2
}

die() {
    note "$*"
    exit 1
}

# Bash puts off a trap until a command in the foreground ends, which for a restore is too late for `docker stop`.
interruptible() {
    "$@" &
    wait $!
}

# The postmaster takes the exit of a child that it does not know for a crash, so these must be tini's.
in_background() {
    (
        trap - INT TERM
        "$@" &
    )
}

# A restore that was interrupted leaves this marker, and perhaps PG_VERSION already.
needs_data() {
    [[ ! -s $PGDATA/PG_VERSION || -e $PGDATA/wal-c.restoring ]]
}

is_copy() {
    grep -qs '"copy": true' "$PGDATA/wal-c.role"
}

# Sets `answer` to what wal-c prints. Silence from the store must never pass for an empty archive.
ask_archive() {
    local file
    file=$(mktemp)
    interruptible wal-c "$@" >"$file" || die "the archive cannot be read, so this empty volume stays empty"
    answer=$(<"$file")
    rm "$file"
}

has_setting() {
    [[ $(wal-c check --settings) == *$'\n'$1* ]]
}

# A branch can always start from its parent's, which backup-list leaves out.
archive_has_backup() {
    ! has_setting branch || return 0
    ask_archive backup-list --json
    [[ $answer != '[]' ]]
}

archive_has_wal() {
    ask_archive st ls wal_005
    [[ $answer == *$'\n'* ]]
}

# A restore saves its settings in the volume, where a policy would go on deleting after its variable is removed.
restore() {
    local options name without_policy=()
    eval "options=($RESTORE_OPTIONS)"
    for name in "${!WALC_KEEP_@}"; do
        without_policy+=(-u "$name")
    done
    interruptible env "${without_policy[@]}" wal-c restore "$PGDATA" \
        ${POSTGRES_INITDB_WALDIR:+--wal-dir "$POSTGRES_INITDB_WALDIR"} "${options[@]}"
    ! needs_data || die "the restore left the volume empty; look at RESTORE_OPTIONS"
}

# Leaves the volume empty, for the official entrypoint's initdb, only if there is nothing to restore.
fill_volume() {
    # From 18 on, the official image notices a database that is mounted at an earlier version's path.
    if declare -F docker_error_old_databases >/dev/null; then
        docker_error_old_databases
    fi
    if [[ -v RESTORE_OPTIONS ]]; then
        until archive_has_backup; do
            note "waiting for the archive's first backup"
            interruptible sleep "$RETRY_SECONDS"
        done
        restore
    elif [[ -e $PGDATA/wal-c.restoring ]] || archive_has_backup; then
        restore
    elif archive_has_wal; then
        die "the archive has a cluster's WAL but no backup to restore. Mount that cluster's volume; or, for a new" \
            "cluster, name another WALC_ARCHIVE"
    else
        note "the volume and the archive are both empty, so this is a new cluster"
    fi
}

keep_daemon_running() {
    local options
    eval "options=($DAEMON_OPTIONS)"
    while :; do
        wal-c daemon "$SOCKET" "${options[@]}" || note "the daemon failed; the hooks work without it"
        sleep "$RETRY_SECONDS"
    done
}

# The server inherits this script's PID, which tells it from the one that runs the initdb scripts.
is_running_as_primary() {
    local lines
    mapfile -t lines 2>/dev/null <"$PGDATA/postmaster.pid" &&
        [[ ${lines[0]} == "$$" && ${lines[7]} == ready* && ! -e $PGDATA/standby.signal ]] &&
        [[ ! -e $PGDATA/recovery.signal ]]
}

# A backup also bridges a gap or damage, but it would not mend the other conditions of health. 2 is a failure.
needs_backup() {
    local metrics failed='condition="(backup_age|wal|damage)"} 2'
    metrics=$(wal-c status --prometheus --max-backup-age "$BACKUP_EVERY") || [[ $? == 2 ]] || return 0
    [[ $metrics =~ $failed ]]
}

back_up_if_due() {
    local options
    eval "options=($BACKUP_OPTIONS)"
    needs_backup 2>/dev/null || return 0
    # 3 is a complete backup of damaged pages, which another backup would not mend.
    wal-c backup-push "$PGDATA" "${options[@]}" || (($? == 3)) || return
    # Backups that never count come every few minutes, and would push all the older ones out.
    if needs_backup; then
        note "the new backup does not count as recent, so nothing expires"
    elif has_setting keep-; then
        wal-c expire --confirm || note "expiry failed, and will be tried after the next backup"
    fi
}

keep_backing_up() {
    local pause=$RETRY_SECONDS
    export PGUSER=${PGUSER:-$POSTGRES_USER} PGPASSWORD=${PGPASSWORD:-$POSTGRES_PASSWORD}
    while :; do
        # An instant restore cannot be backed up until it is whole.
        until is_running_as_primary && [[ ! -e $PGDATA/wal-c.fill ]]; do sleep 1; done
        if back_up_if_due; then
            pause=$RETRY_SECONDS
            sleep "$BACKUP_CHECK_SECONDS"
        else
            note "the backup failed; trying again in $pause s"
            sleep "$pause"
            pause=$((pause * 2 > BACKUP_CHECK_SECONDS ? BACKUP_CHECK_SECONDS : pause * 2))
        fi
    done
}

# None of this asks the store, so that its outage cannot keep a database from starting.
check_settings() {
    wal-c check --settings >/dev/null
    [[ $BACKUP_EVERY == off || $BACKUP_EVERY =~ ^[1-9][0-9]*(min|h|d)$ ]] ||
        die "BACKUP_EVERY is \"$BACKUP_EVERY\"; write a time such as 30min, 24h or 7d, or off"
    eval ": $DAEMON_OPTIONS; : $BACKUP_OPTIONS"
}

has_archive_timeout() {
    [[ -s $PGDATA/PG_VERSION && $(postgres -C archive_timeout "$@") != 0 ]]
}

main() {
    [[ $1 != -* ]] || set -- postgres "$@"
    if [[ $1 != postgres ]] || _pg_want_help "$@"; then
        exec docker-entrypoint.sh "$@"
    fi
    docker_setup_env
    docker_create_db_directories
    ((EUID != 0)) || exec gosu postgres "${BASH_SOURCE[0]}" "$@"

    trap 'exit 143' INT TERM
    check_settings
    if needs_data; then
        fill_volume
    fi
    in_background keep_daemon_running
    if is_copy; then
        note "this server is a copy, so it neither archives nor takes backups"
        exec docker-entrypoint.sh "$@"
    fi
    [[ $BACKUP_EVERY == off ]] || in_background keep_backing_up

    # These come first, so that the container's own arguments outrank them.
    local archiving=(-c archive_mode=on -c "archive_command=wal-c-client $SOCKET wal-push %f")
    has_archive_timeout "${@:2}" || archiving+=(-c archive_timeout=60)
    exec docker-entrypoint.sh postgres "${archiving[@]}" "${@:2}"
}

main "$@"
