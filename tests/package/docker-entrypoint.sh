#!/usr/bin/env bash
# Stands in for the official PostgreSQL image's entrypoint. It has the conventions on which ours relies: it can be
# sourced for three functions, runs initdb only without PG_VERSION, gives the container's arguments to a temporary
# server too, and ends by becoming the command.
set -Eeo pipefail

docker_setup_env() {
    export POSTGRES_USER=${POSTGRES_USER:-postgres} POSTGRES_PASSWORD
}

docker_create_db_directories() {
    mkdir -p "$PGDATA"
    chmod 700 "$PGDATA"
    ((EUID != 0)) || chown -R postgres "$PGDATA"
}

_pg_want_help() {
    [[ " $* " =~ \ (--help|--version|-V)\  ]]
}

create_cluster() {
    local script
    initdb --username="$POSTGRES_USER" --pwfile=<(echo "${POSTGRES_PASSWORD:?}")
    echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
    pg_ctl start -o "$(printf '%q ' "$@") -c listen_addresses="
    for script in /docker-entrypoint-initdb.d/*.sql; do
        [[ ! -e $script ]] || psql -v ON_ERROR_STOP=1 -U "$POSTGRES_USER" -d postgres -f "$script"
    done
    pg_ctl stop
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
    if [[ $1 == postgres ]] && ! _pg_want_help "$@"; then
        docker_setup_env
        docker_create_db_directories
        ((EUID != 0)) || exec gosu postgres "$0" "$@"
        [[ -s $PGDATA/PG_VERSION ]] || create_cluster "${@:2}"
    fi
    exec "$@"
fi
