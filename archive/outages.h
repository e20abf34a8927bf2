/*
 * What one user's processes on this host have learned of an archive lately. A hook lives for one file, so
 * without these notes each would wait for a dead archive again. They only save time: one that is lost or
 * cannot be written does no harm, and none proves anything.
 */
#pragma once

#include "archive/archive.h"

/* An archive that nobody has found down for this long is tried again. */
#define OUTAGE_SECONDS 30

/* These three make no request. A branch is also down when its main archive is. */
bool archive_is_down(const archive *a);
void archive_note_outage(const archive *a);
void archive_note_answer(const archive *a);

/* Says that this archive and its mirrors may differ, for whoever catches them up. */
void archive_note_difference(const archive *first);
#define DIFFERENCE_NOTE "differs"
/* Says when they were last found to be level. */
#define COMPARISON_NOTE "compared"

/* Makes the note, or renews its time. */
void archive_touch_note(const archive *a, const char *kind);
/* Whether there is such a note that is younger than that. */
bool archive_has_note(const archive *a, const char *kind, double seconds);
void archive_drop_note(const archive *a, const char *kind);
/* The path of this archive's note of that kind, which the caller frees. */
MUST_USE err *archive_note_path(const archive *a, const char *kind, char **path);
