/*
 * The description of a server that wal-c is to make.
 *
 * `restore`, `clone`, `branch create`, `drill` and Patroni's commands each fill one in, and every later step
 * asks it the questions below. It says nothing of where the files come from. All of it is borrowed.
 */
#pragma once

#include "archive/archive.h"
#include "backup/unpack/destination.h"
#include "postgres/session.h"
#include "recovery/host/changes.h"

/* Where its WAL goes once it is promoted. A standby can have any of these roles. */
typedef enum {
    ROLE_CLUSTER, /* to the main archive */
    ROLE_BRANCH,  /* to the archive of a branch, new or not */
    ROLE_COPY,    /* nowhere */
} new_role;

/* What it does when it has replayed what it was made for. */
typedef enum { THEN_PROMOTE, THEN_PAUSE, THEN_FOLLOW } after_replay;

/* Who starts it. wal-c configures it too, unless that is Patroni. */
typedef enum {
    START_LATER,      /* the user, perhaps on another host */
    START_NOW,        /* wal-c, which leaves it running */
    START_THROWAWAY,  /* wal-c, for a caller that stops and removes it whatever happens */
    START_BY_PATRONI, /* on this host, as soon as we return */
} start_choice;

/* When its data arrives. */
typedef enum {
    DATA_FIRST,   /* before it starts */
    DATA_INSTANT, /* as it asks for it, and the rest in the background */
    DATA_THIN,    /* only as it asks for it */
} data_arrival;

/* What a standby follows, besides the archive's whole segments. */
typedef struct {
    const char *primary, *slot; /* either may be NULL */
    bool follows_tail;          /* it also replays the open segment that `wal-receive` stores */
} upstream;

typedef struct {
    const char *name, *value;
} forced_setting;

typedef struct {
    new_role role;
    after_replay then;
    start_choice start;
    data_arrival data;
    bool may_download_first; /* if the backup cannot be entered at a page, instead of being refused */
    const char *new_branch;  /* the name of the branch to create for it, or NULL */
    bool takes_over;         /* it becomes the writer even though that gives up archived commits */
    bool replaces_primary;   /* it becomes the writer even though a primary is alive */
    upstream upstream;
    const struct branch_recipe *recipe; /* of the new branch (recovery/branch/recipe.h); may be NULL */

    destination_request place;
    strings only_databases; /* empty for all */

    config_changes changes;       /* the user's */
    const forced_setting *forced; /* the caller's, which outrank those; ends with a NULL name; may be NULL */
    const buf *gate;              /* ends postgresql.auto.conf unchecked, to keep clients out; may be NULL */
    const buf *saved_settings;    /* a configuration file with which its hooks reach the archive */
    const buf *fill_settings;     /* the same for its filler, where that differs; may be NULL */
    const strings *hidden_variables; /* would override that file, so the server must not inherit them */

    /* For starting it. */
    const char *programs;         /* NULL searches */
    connection_config connection; /* the role and database with which to log in */
    double wal_timeout;           /* how long to wait for its new timeline to be archived */
} new_server;

/* The role of a server that writes to this archive. */
static inline new_role role_of_writer(const archive *a)
{
    return archive_branch_name(a) ? ROLE_BRANCH : ROLE_CLUSTER;
}

static inline bool new_server_is_copy(const new_server *s)
{
    return s->role == ROLE_COPY;
}

/* A copy or a branch exists beside production, and must keep away from all that production uses. */
static inline bool new_server_is_offshoot(const new_server *s)
{
    return s->role != ROLE_CLUSTER;
}

static inline bool new_server_is_standby(const new_server *s)
{
    return s->then == THEN_FOLLOW;
}

static inline bool new_server_pauses(const new_server *s)
{
    return s->then == THEN_PAUSE;
}

/* It takes queries as a hot standby, and so needs limits such as max_connections as high as its primary's. */
static inline bool new_server_stays_in_recovery(const new_server *s)
{
    return s->then != THEN_PROMOTE;
}

/* It succeeds an earlier primary of its archive, which only one server may do. */
static inline bool new_server_contends(const new_server *s)
{
    return !new_server_is_copy(s) && !new_server_is_standby(s) && !s->new_branch;
}

static inline bool new_server_is_started_by_us(const new_server *s)
{
    return s->start == START_NOW || s->start == START_THROWAWAY;
}

/* It starts at once and on this host, whoever starts it. */
static inline bool new_server_starts_here(const new_server *s)
{
    return s->start != START_LATER;
}

static inline bool new_server_is_throwaway(const new_server *s)
{
    return s->start == START_THROWAWAY;
}

static inline bool new_server_starts_unfinished(const new_server *s)
{
    return s->data != DATA_FIRST;
}

static inline bool new_server_is_patronis(const new_server *s)
{
    return s->start == START_BY_PATRONI;
}

/* Whether `discard` may remove it. Patroni would only rebuild one of its own. */
static inline bool new_server_may_be_discarded(const new_server *s)
{
    return new_server_is_offshoot(s) && !new_server_is_patronis(s);
}
