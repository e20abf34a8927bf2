/*
 * A united archive is one handle for an archive together with its mirrors and failover storages, which are
 * its members. Every function that reads an archive takes it, and sees the union of their WAL, tails, backups
 * and terms. Other records are the first archive's, and so is whatever is written through it.
 *
 * A member that fails is silent for a while, and reading goes on from the others. So "absent" proves nothing,
 * until `archive_insist` has made every member answer. Only the user can excuse a member from that.
 *
 * The functions that take an `archive *` also take a plain one, which is its own only member.
 */
#pragma once

#include "archive/mirrors.h"

/* In the setting `without-archive`, it excuses every member. */
#define EVERY_ARCHIVE "all"

typedef enum {
    UNITE_ALL,
    /*
     * Only the failover storages, over which WAL-G spreads one archive. What is removed goes from all of
     * them, and each backup is read from and written to the storage that has its sentinel.
     */
    UNITE_SPREAD,
} unite_scope;

/*
 * Finds out whether `a` has further members, and which of them answer. `*out` is NULL if it has none.
 * Otherwise close it with `archive_close`, before `a`.
 */
MUST_USE err *archive_unite(archive *a, unite_scope scope, archive **out);
/* The same without a request, by what this host knows. NULL if it knows of none. */
archive *archive_unite_known(archive *a);

bool archive_is_united(const archive *a);
/* Whether it is united and may have a backup more than once, each with its own home. */
bool archive_has_copies(const archive *a);

/*
 * Waits for every member that is not excused, and fails if one does not answer. Until `archive_relax`, a
 * failure of such a member then fails the call that meets it.
 */
MUST_USE err *archive_insist(archive *a);
void archive_relax(archive *a);
/* Why a member that is not excused is silent; NULL if none is. */
MUST_USE err *archive_silence(archive *a);
/* The names of the members that are silent, for the caller to free; NULL if there is none. */
char *archive_left_out(archive *a);
/* Whether the setting `without-archive` names it. */
bool archive_excuses(const archive *a, const char *name);

/* The first member, as a plain archive. */
archive *archive_plain(archive *a);
/* The first member that is not silent, as a plain archive. */
archive *archive_answering(archive *a);
/* The member that decides who gets a term: the first, or the next that answers if that is left out. */
archive *archive_decider(archive *a);

/* `member` is plain, and lasts only for the call. Any error but those about one object makes it silent. */
typedef err *(*member_call)(archive *member, void *argument);

/*
 * Calls the members in turn until one succeeds. It goes on after damage, a missing key, absence and an
 * outage, and of those returns the one that says most.
 */
MUST_USE err *archive_try_members(archive *a, member_call call, void *argument);
/* The same for a stream. Unless `a` is plain, `out` gets nothing until one member's is whole and verified. */
MUST_USE err *archive_read_from_members(archive *a, err *(*read)(archive *member, void *argument, sink out),
                                        void *argument, sink out);
/* Calls each member that answers, in turn. A member may be called again after it has failed. */
MUST_USE err *archive_each_member(archive *a, member_call call, void *argument);
/* The handle of a member that lasts as long as `a`, and waits out failures as long as the settings say. */
archive *archive_member_home(archive *a, archive *handle);

/* Of a home. The lower it is, the sooner its copy of a backup is taken. */
size_t archive_rank(const archive *home);
/* Whether a backup in one of these two homes may build on one in the other. */
bool archives_share_chains(const archive *home, const archive *other);
/* Takes an error of reading from a home. True if it is an outage, and then that member is silent. */
bool archive_note_failure(archive *a, const archive *home, const err *e);
/* From now on, the backups in this home are taken only if no other member has them. */
void archive_pass_over(archive *a, const archive *home);
bool archive_is_passed_over(archive *a, const archive *home);
