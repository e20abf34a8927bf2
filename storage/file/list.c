/* Listing a directory as a bucket lists its keys. */
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"
#include "storage/file/folder.h"

typedef struct {
    store *store;
    const store_query *query;
    bool staged; /* list unfinished files instead of objects */
    store_listing *out;
} walk;

static err *walk_folder(const walk *w, const char *folder);

static err *walk_entry(const walk *w, const char *key)
{
    const store_query *query = w->query;
    /* Spares a stat per file when listing the end of a large folder. */
    if (query->start_after && strcmp(key, query->start_after) < 0 &&
        !text_starts_with(query->start_after, key))
        return NULL;
    AUTO_FREE char *path = folder_path_of(w->store, key);
    struct stat status;
    if (stat(path, &status) != 0)
        return err_ignore(ERR_NOT_FOUND, err_errno("examine \"%s\"", path));

    bool is_folder = S_ISDIR(status.st_mode);
    AUTO_FREE char *listed = str_format("%s%s", key, is_folder ? "/" : "");
    if (is_folder && !query->shallow)
        return text_equal(key, "lost+found") ? NULL : walk_folder(w, listed);
    if (text_starts_with(path_base(key), STAGED_PREFIX) != w->staged ||
        (query->start_after && strcmp(listed, query->start_after) <= 0))
        return NULL;
    instant modified = status.st_mtim.tv_sec * MICROS_PER_SECOND + status.st_mtim.tv_nsec / 1000;
    VEC_PUSH(w->out, (store_object){str_copy(listed), is_folder ? 0 : (uint64_t)status.st_size, modified});
    return NULL;
}

/* Names come in key order, except that a folder "a/" is walked before a file "a.b" and sorts after it. */
static bool has_enough_before(const walk *w, size_t first, const char *key)
{
    size_t limit = w->query->limit, before = 0;
    if (limit == 0 || w->out->count - first < limit)
        return false;
    for (size_t i = first; i < w->out->count; i++)
        before += strcmp(w->out->items[i].key, key) < 0;
    return before >= limit;
}

static err *walk_folder(const walk *w, const char *folder)
{
    AUTO_FREE char *path = folder_path_of(w->store, folder);
    AUTO_STRINGS strings names = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(path, &names)));
    size_t found_before = w->out->count;
    VEC_EACH (name, &names) {
        AUTO_FREE char *key = str_format("%s%s", folder, *name);
        if (!text_starts_with(key, w->query->prefix))
            continue;
        if (has_enough_before(w, found_before, key))
            break;
        TRY(walk_entry(w, key));
    }
    return NULL;
}

static err *walk_prefix(const walk *w)
{
    const char *prefix = w->query->prefix;
    AUTO_FREE char *folder = str_copy_n(prefix, (size_t)(path_base(prefix) - prefix));
    TRY(folder_check_key(folder));
    TRY(folder_require_parent(w->store));
    return walk_folder(w, folder);
}

err *folder_list(store *s, const store_query *query, store_listing *out)
{
    return walk_prefix(&(walk){s, query, false, out});
}

err *folder_list_staged(store *s, const char *prefix, store_listing *out)
{
    return walk_prefix(&(walk){s, &(store_query){.prefix = prefix}, true, out});
}
