/* Putting paths together, taking them apart, and asking where they lead. */
#pragma once

#include "base/common.h"

/* These work on the text alone and return a string that is the caller's. */
char *path_join(const char *directory, const char *name);
char *path_parent(const char *path);
/* Relative to the working directory, with no "." or doubled or trailing slashes. */
char *path_absolute(const char *path);
/* Points into `path`. */
const char *path_base(const char *path);
/* Whether it is relative, not too long, and has no step that is empty, "." or "..". */
bool path_is_plain(const char *path);
/* Whether one of its steps is "..". */
bool path_climbs(const char *path);
/* Whether it has ".." after a step that does not exist, so that where it leads cannot be known. */
bool path_is_uncertain(const char *path);
/* Whether `path` is `directory` or below it, once the links in what exists of both are resolved. */
bool path_is_within(const char *path, const char *directory);
/* Whether each is within the other. Unlike `path_is_same`, this needs neither to exist. */
bool path_is_same_place(const char *a, const char *b);
/* The path with the links in what exists of it resolved. The caller frees it. */
char *path_resolve(const char *path);
/* Whether both exist and are one file or directory, be it through links or mounts. */
bool path_is_same(const char *a, const char *b);
bool path_is_link(const char *path);
