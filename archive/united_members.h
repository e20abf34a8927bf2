/* The members of a united archive, and what is known of their health. Private to this folder. */
#pragma once

#include "archive/state.h"
#include "archive/united.h"

/* One of a member's two main handles, with the branches that have been opened on it. */
typedef struct {
    archive *main;
    VEC(archive *) branches;
} member_handle;

typedef struct {
    const char *name, *place;
    bool is_failover, is_excused;
    member_handle patient; /* its main one is borrowed, and NULL if it cannot be opened */
    member_handle quick;   /* gives up soon */
    store_config quick_config;
    atomic_bool is_passed_over;

    /* Under the lock. */
    err *failure; /* the last; it stands for good if the member cannot be opened */
    double silent_until;
    bool is_hearsay;         /* it is silent only because another process found it down */
    strings shared_branches; /* that it is known to have as the first archive does */
} member;

typedef struct {
    char *sentinel;
    size_t member;
} backup_place;

typedef struct {
    archive *main; /* the united handle */
    unite_scope scope;
    member members[1 + 2 * MOST_MIRRORS];
    size_t count;
    atomic_bool insists;

    pthread_mutex_t lock; /* guards what the members say is under it, their branches, and the rest */
    VEC(backup_place) places;
} united;

/* NULL for a plain archive. */
united *united_of(const archive *a);
/* Its store, which frees `u` when it is closed. */
store *united_store_open(united *u);
void united_free(united *u);

/* The handle's branch of this name, or with NULL its main archive. */
archive *member_branch(united *u, member_handle *handle, const char *branch);

/*
 * Makes the call on a member's branch, or with NULL on its main archive. If the member is or falls silent, it
 * succeeds and leaves `*answered` false.
 */
MUST_USE err *member_ask(united *u, member *m, const char *branch, member_call call, void *argument,
                         bool *answered);
/* Leaves `*shares` false if the member has no branch of this name, or another one than the first archive. */
MUST_USE err *member_shares_branch(united *u, member *m, const char *branch, bool *shares);
/* Why it is silent; NULL if it is not. */
MUST_USE err *member_silence(united *u, member *m);
/* Takes over `e`. False, changing nothing, if no other member would be left. */
bool member_fall_silent(united *u, member *m, err *e);
/* Makes it silent on the word of another process, which holds only while some other member answers. */
void member_note_hearsay(united *u, member *m);
/* Ends every such silence. */
void members_forget_hearsay(united *u);
void member_note_answer(united *u, member *m);
/* Says whose error it is, and how to go on without that member. */
MUST_USE err *member_refusal(const united *u, const member *m, err *e);
bool failure_is_outage(const err *e);
