#include "upkeep/versions/remade_branches.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"

/* Sets `*rest` to what follows the name. NULL for a key of the main archive. */
static char *branch_of(const char *key, const char **rest)
{
    if (!text_starts_with(key, BRANCH_FOLDER))
        return NULL;
    const char *name = key + strlen(BRANCH_FOLDER), *slash = strchr(name, '/'), *dot = strrchr(name, '.');
    *rest = slash ? slash : dot ? dot : name + strlen(name);
    return str_copy_n(name, (size_t)(*rest - name));
}

bool key_is_of_branches(const char *key, const strings *names)
{
    const char *rest = NULL;
    AUTO_FREE char *name = names->count > 0 ? branch_of(key, &rest) : NULL;
    return name && strings_contain(names, name);
}

/* Each life has its own time of creation. A version that is no record is an intruder's, and no life. */
static err *add_lives(archive *a, const key_history *record, instant when, strings *lives)
{
    const store_version *then = key_at(record, when);
    for (const store_version *version = record->versions; version < record->versions + record->count;
         version++) {
        AUTO_JSON json_t *document = NULL;
        if (version != then && (version->is_deletion || store_version_is_by(version, when)))
            continue;
        TRY(version_read_record(a, version, &document));
        const char *created = json_member_text(document, "created");
        if (created && !strings_contain(lives, created))
            strings_add(lives, str_copy(created));
    }
    return NULL;
}

static int compare_keys(const void *key, const void *h)
{
    return strcmp(key, ((const key_history *)h)->key);
}

err *branches_find_remade(archive *a, const archive_history *all, instant when, strings *names)
{
    VEC_EACH (h, &all->keys) {
        const char *rest = NULL;
        AUTO_FREE char *name = branch_of(h->key, &rest);
        if (!name || (*rest == '/' && !text_equal(rest + 1, CONFINED_RECORD_KEY)))
            continue;
        /* A branch's record has two possible places, and a new life may use the other. */
        AUTO_FREE char *confined = str_format(BRANCH_FOLDER "%s/" CONFINED_RECORD_KEY, name);
        const key_history *inside =
            bsearch(confined, all->keys.items, all->keys.count, sizeof *h, compare_keys);
        AUTO_STRINGS strings lives = {0};
        TRY(add_lives(a, h, when, &lives));
        TRY(inside && inside != h ? add_lives(a, inside, when, &lives) : NULL);
        if (lives.count > 1 && !strings_contain(names, name))
            strings_add(names, str_copy(name));
    }
    return NULL;
}
