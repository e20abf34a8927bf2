#include "wal/objects/raw_objects.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "archive/policy.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "storage/download.h"
#include "storage/upload.h"

/* The size assumed for a pipe: what an upload in pieces of the usual size can hold. */
#define UNKNOWN_SIZE (64 * GIB)

/* Drops empty and "." steps. The result is empty for the archive itself, which only a listing may name. */
static err *clean_key(const char *typed, bool may_be_root, char **out)
{
    AUTO_FREE char *copy = str_copy(typed ? typed : "");
    AUTO_STRINGS strings steps = {0};
    for (char *rest = copy, *step; (step = strsep(&rest, "/"));) {
        if (text_equal(step, ".."))
            return err_new(ERR_INVALID, "\"%s\" has \"..\" in it", typed);
        if (*step && !text_equal(step, "."))
            strings_add(&steps, str_copy(step));
    }
    if (steps.count == 0 && !may_be_root)
        return err_new(ERR_INVALID, "\"%s\" names the whole archive, not something in it", typed);
    *out = strings_join(&steps, "/");
    return NULL;
}

static int folders_first(const void *a, const void *b)
{
    const char *left = ((const store_object *)a)->key, *right = ((const store_object *)b)->key;
    int order = text_ends_with(right, "/") - text_ends_with(left, "/");
    return order ? order : strcmp(left, right);
}

err *objects_list(archive *a, const char *folder, bool recursive, store_listing *out)
{
    AUTO_FREE char *key = NULL;
    TRY(clean_key(folder, true, &key));
    AUTO_FREE char *prefix = str_format("%s%s", key, *key ? "/" : "");
    TRY(store_list(archive_store(a), &(store_query){.prefix = prefix, .shallow = !recursive}, out));
    VEC_EACH (object, out)
        str_replace(&object->key, str_copy(object->key + strlen(prefix)));
    VEC_SORT(out, folders_first);
    return NULL;
}

/* A directory of the file store is no object, so this goes by a listing. */
static err *is_object(archive *a, const char *key, bool *exists)
{
    AUTO_LISTING store_listing first = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = key, .limit = 1}, &first));
    *exists = first.count > 0 && text_equal(first.items[0].key, key);
    return NULL;
}

err *objects_check_read(archive *a, const strings *keys)
{
    AUTO_LISTING store_listing top = {0};
    AUTO_STRINGS strings missing = {0};
    TRY(store_list(archive_store(a), &(store_query){.prefix = "", .limit = 1, .shallow = true}, &top));
    VEC_EACH (typed, keys) {
        AUTO_FREE char *key = NULL;
        bool exists = false;
        TRY(clean_key(*typed, false, &key));
        TRY(store_exists(archive_store(a), key, &exists));
        if (!exists)
            strings_add(&missing, str_copy(key));
    }
    AUTO_FREE char *list = strings_join(&missing, ", ");
    return missing.count > 0 ? err_new(ERR_NOT_FOUND, "%s lacks %s", archive_location(a), list) : NULL;
}

static envelope form_of(const archive *a, object_layers layers, codec c)
{
    static const keyring no_keys;
    return (envelope){layers.codec ? c : CODEC_NONE, archive_form(a).level,
                      layers.cipher ? archive_keys(a) : &no_keys};
}

err *object_read(archive *a, const char *typed, object_layers layers, sink out)
{
    AUTO_FREE char *key = NULL;
    TRY(clean_key(typed, false, &key));
    if (!layers.cipher && !layers.codec)
        return download_object(archive_engine(a), archive_store(a), key, out);
    return archive_read(a, key, form_of(a, layers, codec_of_key(key)), out);
}

err *object_get(archive *a, const char *key, object_layers layers, const char *destination)
{
    struct stat status;
    bool into_directory = stat(destination, &status) == 0 && S_ISDIR(status.st_mode);
    AUTO_FREE char *path = into_directory ? path_join(destination, path_base(key)) : str_copy(destination);
    AUTO_FREE char *directory = path_parent(path);
    if (file_exists(path))
        return err_new(ERR_CONFLICT, "\"%s\" exists already", path);
    AUTO_STAGED staged_file file = STAGED_NONE;
    TRY(staged_open(directory, &file));
    file_writer writer = {file.fd, path, 0};
    TRY(object_read(a, key, layers, file_writer_sink(&writer)));
    return staged_commit(&file, path, STAGED_DURABLE);
}

/* It may be a pipe. */
static err *stream_input(int fd, const char *name, sink out)
{
    AUTO_FREE char *block = mem_alloc(MIB);
    for (;;) {
        TRY(cancel_check());
        ssize_t got = read(fd, block, MIB);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return got < 0 ? err_errno("read %s", name) : NULL;
        TRY(sink_write(out, block, (size_t)got));
    }
}

static err *upload_input(archive *a, int fd, const char *name, const char *key, envelope form, bool replace)
{
    struct stat status;
    bool sized = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    task_group group;
    group_begin(&group);
    upload *u = upload_new(archive_engine(a), archive_store(a), &group, key,
                           sized ? (uint64_t)status.st_size : UNKNOWN_SIZE);
    if (replace)
        upload_allow_replacing(u);
    wrapper *w = wrapper_new(form, ANY_LENGTH, upload_sink(u));
    err *e = stream_input(fd, name, wrapper_sink(w));
    if (!e)
        e = wrapper_finish(w, NULL);
    wrapper_free(w);
    return group_end(&group, upload_end(u, e));
}

err *object_put(archive *a, const char *path, const char *typed, object_layers layers, bool replace)
{
    AUTO_POLICY policy_in_force policy = {0};
    TRY(layers.codec ? archive_policy(a, &policy) : NULL);
    envelope form = form_of(a, layers, archive_form_now(a).codec);
    AUTO_FREE char *stem = NULL;
    TRY(clean_key(typed, false, &stem));
    AUTO_FREE char *key = str_format("%s%s", stem, codec_extension(form.codec));
    AUTO_FREE char *name = path ? str_format("\"%s\"", path) : str_copy("the standard input");
    AUTO_CLOSE int fd = -1;
    bool exists = false;
    if (path)
        TRY(file_open(path, O_RDONLY, &fd));
    if (layers.cipher)
        TRY(archive_check_key(a));
    TRY(store_exists(archive_store(a), key, &exists));
    if (exists && !replace)
        return err_hint(err_new(ERR_CONFLICT, "%s/%s exists already", archive_location(a), key),
                        "--force replaces it");
    TRY(upload_input(a, path ? fd : STDIN_FILENO, name, key, form, replace));
    log_info("stored %s/%s", archive_location(a), key);
    return NULL;
}

err *objects_remove(archive *a, const char *typed, size_t *count)
{
    AUTO_FREE char *key = NULL;
    bool alone = false;
    TRY(err_hint(clean_key(typed, false, &key), "`wal-c delete everything` empties an archive"));
    TRY(is_object(a, key, &alone));
    AUTO_FREE char *folder = str_format("%s/", key);
    AUTO_LISTING store_listing objects = {0};
    AUTO_STRINGS strings keys = {0};
    if (alone && !text_ends_with(typed, "/"))
        strings_add(&keys, str_copy(key));
    else
        TRY(store_list(archive_store(a), &(store_query){.prefix = folder}, &objects));
    VEC_EACH (object, &objects)
        strings_add(&keys, str_copy(object->key));
    *count = keys.count;
    if (keys.count == 0)
        return err_new(ERR_NOT_FOUND, "%s has no object or folder \"%s\"", archive_location(a), key);
    return store_remove(archive_store(a), &keys);
}
