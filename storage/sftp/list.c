/* Listing a server's folders as a bucket lists its keys. */
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "storage/file/folder.h"
#include "storage/sftp/server.h"

/* Links can lead in a circle. */
#define DEEPEST 32

typedef struct {
    const store_query *query;
    bool temporary; /* list unfinished files instead of objects */
    store_listing *out;
    sftp_server *server;
    channel *channel;
} walk;

static err *walk_folder(const walk *w, const char *folder, int depth);

static err *walk_entry(const walk *w, const char *key, sftp_attributes found, int depth)
{
    const store_query *query = w->query;
    if (S_ISLNK(found.mode)) {
        AUTO_FREE char *path = sftp_path_of(w->server, key);
        err *e = remote_stat(w->channel, path, &found);
        if (e)
            return err_ignore(ERR_NOT_FOUND, e);
    }
    bool is_folder = S_ISDIR(found.mode);
    AUTO_FREE char *listed = str_format("%s%s", key, is_folder ? "/" : "");
    if (is_folder && !query->shallow)
        return text_equal(key, "lost+found") ? NULL : walk_folder(w, listed, depth + 1);
    if (sftp_is_temporary(listed) == w->temporary &&
        (!query->start_after || strcmp(listed, query->start_after) > 0))
        VEC_PUSH(w->out, (store_object){str_copy(listed), is_folder ? 0 : found.size, found.modified});
    return NULL;
}

static err *walk_folder(const walk *w, const char *folder, int depth)
{
    AUTO_FREE char *path = sftp_path_of(w->server, folder);
    AUTO_REMOTE_ENTRIES remote_entries entries = {0};
    if (depth > DEEPEST)
        return err_new(ERR_CORRUPT, "\"%s\" lies more than %d folders deep", path, DEEPEST);
    err *e = remote_list(w->channel, path, &entries);
    if (err_is(e, ERR_NOT_FOUND)) {
        err_free(e);
        return sftp_require_parent(w->server, w->channel);
    }
    TRY(e);
    VEC_EACH (entry, &entries) {
        AUTO_FREE char *key = str_format("%s%s", folder, entry->name);
        if (text_starts_with(key, w->query->prefix))
            TRY(walk_entry(w, key, entry->attributes, depth));
    }
    return NULL;
}

static err *walk_prefix(sftp_server *server, channel *c, void *context)
{
    walk *w = context;
    const char *prefix = w->query->prefix;
    AUTO_FREE char *folder = str_copy_n(prefix, (size_t)(path_base(prefix) - prefix));
    TRY(folder_check_key(folder));
    w->server = server;
    w->channel = c;
    store_listing_free(w->out);
    return walk_folder(w, folder, 0);
}

err *sftp_list(store *s, const store_query *query, store_listing *out)
{
    return sftp_run(s, walk_prefix, &(walk){query, false, out}, NULL);
}

err *sftp_list_temporary(store *s, const char *prefix, store_listing *out)
{
    return sftp_run(s, walk_prefix, &(walk){&(store_query){.prefix = prefix}, true, out}, NULL);
}

static err *prune(sftp_server *server, channel *c, void *path)
{
    AUTO_REMOTE_ENTRIES remote_entries entries = {0};
    TRY(remote_list(c, path, &entries));
    VEC_EACH (entry, &entries) {
        AUTO_FREE char *inner = path_join(path, entry->name);
        if (S_ISDIR(entry->attributes.mode))
            err_free(prune(server, c, inner));
    }
    return remote_act(c, SFTP_RMDIR, path);
}

void sftp_prune_folder(store *s, const char *folder)
{
    AUTO_FREE char *path = sftp_path_of((sftp_server *)s, folder);
    if (err_succeeded(folder_check_key(folder)))
        err_free(sftp_run(s, prune, path, NULL));
}
