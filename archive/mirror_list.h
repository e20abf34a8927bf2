/* The text of the setting `mirrors`: places separated by commas, each of which may follow "NAME=". */
#pragma once

#include "base/err.h"
#include "base/mem.h"

#define MOST_MIRRORS 8
#define LONGEST_MIRROR_NAME 63
/* As the whole text, it says that there are none, whatever another source says. */
#define NO_MIRRORS "none"
/* What WAL-G calls the first archive. No mirror can have this name. */
#define FIRST_ARCHIVE_NAME "default"

typedef struct {
    char *name;  /* as given; else a settings file's name without its extension, or "mirror" and a number */
    char *place; /* an address, or the path of a settings file */
} named_place;
typedef VEC(named_place) named_places;

/* `text` may be NULL. Free `out` after a failure too. */
MUST_USE err *named_places_parse(const char *text, named_places *out);
/* The shortest text that parses back to them. The caller frees it. */
char *named_places_text(const named_places *places);
/* NULL if none has this name. */
const named_place *named_places_find(const named_places *places, const char *name);
void named_places_free(named_places *places);
#define AUTO_NAMED_PLACES __attribute__((cleanup(named_places_free)))

/* Whether it is a file, or is missing and named like one. A mistyped name must not start an archive. */
bool place_is_settings_file(const char *place);
