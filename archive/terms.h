/*
 * Terms record who has been the archive's writer. Each is a numbered object that is created once and never
 * changed, so of two servers that want the next number exactly one gets it.
 *
 * A deliberate term is one that wal-c took for a server that it made the cluster, or that a person chose. It
 * replaces every earlier primary. The other kind only notes what another tool did, and replaces nobody: a
 * rehearsal that somebody promoted by hand must not stop production.
 */
#pragma once

#include "archive/archive.h"
#include "archive/server_place.h"

#define TERMS_FOLDER OWN_FOLDER "terms/"
#define TERMS_POLICY_HINT "let these credentials write " TERMS_FOLDER "*, as the manual's policies do"
/* No clock is off by more, and sums of such times cannot overflow. */
#define LARGEST_CLOCK_OFFSET (INT64_MAX / 8)

typedef enum {
    TERM_UNREADABLE, /* its record is damaged, and only its number counts */
    TERM_OBSERVED,   /* the cluster's first timeline, or a promotion by another tool */
    TERM_VACANT,     /* `restore` or `promote`, after no primary answered */
    TERM_REPLACED,   /* the same, told to replace whatever is alive */
    TERM_RESOLVED,   /* `resolve --keep` */
} term_origin;

/* Where a timeline's archived WAL ended. */
typedef struct {
    timeline_id timeline;
    lsn end;
} timeline_head;
typedef VEC(timeline_head) timeline_heads;

typedef struct {
    uint64_t number;
    term_origin origin;
    timeline_id timeline;
    timeline_id newest; /* the highest timeline that the archive had, counting this one */
    server_place server;
    uint64_t token; /* lets a contender recognise the terms that it took; else 0 */
    /*
     * If a recovery by hand began this timeline while another primary still answered, that primary's
     * timeline; else 0. Such a term was no failover. A term that was taken while an archive did not answer
     * names the timeline that it followed, since that archive may hold later commits.
     */
    timeline_id beside;
    bool is_watched;      /* a process will answer for the server */
    instant began;        /* on its taker's clock; 0 if it is not known */
    instant clock_offset; /* the store's clock less that one */
    timeline_heads heads; /* when it began; of a deliberate term only */
} term;

/*
 * Two timelines that were found to be written at once, since the WAL that showed it may expire. Both are the
 * same if two primaries have written one timeline, which no stored WAL shows.
 */
typedef struct {
    timeline_id older, newer;
} noted_split;

typedef struct {
    VEC(term) terms;         /* ascending */
    VEC(noted_split) splits; /* since the last resolution */
} term_book;

/* Free `out` after a failure too. */
MUST_USE err *term_book_load(archive *a, term_book *out);
void term_book_free(term_book *book);
#define AUTO_TERM_BOOK __attribute__((cleanup(term_book_free)))

/* Whether it only notes a timeline that was known already, when `newest` was the highest. */
static inline bool term_is_old_news(const term *t, timeline_id newest)
{
    return t->origin == TERM_OBSERVED && t->timeline <= newest;
}

/* Whether it was taken while an archive did not answer. */
static inline bool term_is_partial(const term *t)
{
    return t && t->origin > TERM_OBSERVED && t->beside;
}

/* 0 if there is no term. */
uint64_t term_book_last_number(const term_book *book);
/* The latest resolution, or NULL. */
const term *term_book_resolution(const term_book *book);
/* The latest term that a server took for this timeline, or NULL. */
const term *term_book_find(const term_book *book, timeline_id timeline);
/* The deliberate term that has replaced the primary of this timeline, or NULL. */
const term *term_book_replacement(const term_book *book, timeline_id timeline);
/* ERR_CONFLICT, which says by what, if there is one. */
MUST_USE err *term_book_check_not_replaced(const term_book *book, timeline_id timeline);

/*
 * Creates the term numbered `t->number`, and fills in its clock offset. ERR_CONFLICT if that number is taken.
 */
MUST_USE err *term_take(archive *a, term *t);
/*
 * Creates the term in each member of a united archive that lacks it. ERR_CONFLICT if one has another term of
 * that number.
 */
MUST_USE err *term_spread(archive *a, uint64_t number);
/* One read, which no cache answers. */
MUST_USE err *term_exists(archive *a, uint64_t number, bool *exists);
MUST_USE err *term_book_note_split(archive *a, const term_book *book, noted_split split);
/* Whether the key is a term or a noted split, which a copy of the archive needs too. */
bool term_key_is_lasting(const char *key);

/* ERR_CORRUPT unless it is a term's record. Free `out` after a failure too. */
MUST_USE err *term_decode(const json_t *record, term *out);
void term_free(term *t);

json_t *timeline_heads_json(const timeline_heads *heads);
MUST_USE err *timeline_heads_parse(const json_t *array, timeline_heads *out);
