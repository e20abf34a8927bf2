#include "wal/objects/raw_objects.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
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
#include "wal/objects/sealer.h"

/* The size assumed for a pipe: what an upload in pieces of the usual size can hold. */
#define UNKNOWN_SIZE (64 * GIB)

/* Drops empty and "." steps. The result is empty for the archive itself. Free it after a failure too. */
static err *clean_key(const char *typed, bool may_be_root, char **out)
{
    AUTO_FREE char *copy = str_copy(typed ? typed : "");
    AUTO_STRINGS strings steps = {0};
    for (char *rest = copy, *step; (step = strsep(&rest, "/"));)
        if (*step && !text_equal(step, "."))
            strings_add(&steps, str_copy(step));
    *out = strings_join(&steps, "/");
    if (strings_contain(&steps, ".."))
        return err_new(ERR_INVALID, "\"%s\" has \"..\" in it", typed);
    if (steps.count == 0 && !may_be_root)
        return err_new(ERR_INVALID, "\"%s\" names the whole archive, not something in it", typed);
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

err *objects_list_versions(archive *a, const char *folder, bool recursive, store_versions *out)
{
    AUTO_FREE char *key = NULL;
    AUTO_VERSIONS store_versions all = {0};
    TRY(clean_key(folder, true, &key));
    AUTO_FREE char *prefix = str_format("%s%s", key, *key ? "/" : "");
    TRY(store_list_versions(archive_store(a), &(store_query){.prefix = prefix}, &all));
    VEC_EACH (version, &all) {
        const char *rest = version->key + strlen(prefix);
        if (!recursive && strchr(rest, '/'))
            continue;
        VEC_PUSH(out, *version);
        VEC_LAST(out)->key = str_copy(rest);
        VEC_LAST(out)->id = str_copy(version->id);
    }
    return NULL;
}

/* A directory of the file store is no object, so this goes by a listing. Leaves `out` empty if it is absent.
 */
static err *list_alone(archive *a, const char *key, store_listing *out)
{
    TRY(store_list(archive_store(a), &(store_query){.prefix = key, .limit = 1}, out));
    bool exists = out->count > 0 && text_equal(out->items[0].key, key);
    while (out->count > exists)
        free(out->items[--out->count].key);
    return NULL;
}

err *object_stat(archive *a, const char *typed, store_listing *out)
{
    AUTO_FREE char *key = NULL;
    TRY(clean_key(typed, false, &key));
    TRY(list_alone(a, key, out));
    return out->count > 0 ? NULL
                          : err_new(ERR_NOT_FOUND, "%s has no object \"%s\"", archive_location(a), key);
}

err *objects_named(archive *a, const char *typed, store_listing *out)
{
    AUTO_FREE char *key = NULL;
    TRY(clean_key(typed, true, &key));
    AUTO_FREE char *folder = str_format("%s%s", key, *key ? "/" : "");
    if (*key && !text_ends_with(typed, "/"))
        TRY(list_alone(a, key, out));
    return out->count > 0 ? NULL : store_list(archive_store(a), &(store_query){.prefix = folder}, out);
}

/* `pattern` is what remains to be matched below `folder`. */
static err *match_below(archive *a, const char *folder, const char *pattern, bool only_folders, strings *out)
{
    AUTO_LISTING store_listing objects = {0};
    AUTO_FREE char *step = str_copy_n(pattern, strcspn(pattern, "/"));
    const char *rest = strchr(pattern, '/');
    AUTO_FREE char *prefix = str_format("%s%.*s", folder, (int)strcspn(step, "*?[\\"), step);
    TRY(store_list(archive_store(a), &(store_query){.prefix = prefix, .shallow = true}, &objects));
    VEC_EACH (object, &objects) {
        const char *inside = object->key + strlen(folder);
        AUTO_FREE char *name = str_copy_n(inside, strcspn(inside, "/"));
        bool is_folder = text_ends_with(object->key, "/");
        if (fnmatch(step, name, 0) != 0)
            continue;
        if (rest && is_folder)
            TRY(match_below(a, object->key, rest + 1, only_folders, out));
        else if (!rest && (is_folder || !only_folders))
            strings_add(out, str_copy(object->key));
    }
    return NULL;
}

err *objects_match(archive *a, const char *typed, strings *out)
{
    AUTO_FREE char *pattern = NULL;
    TRY(clean_key(typed, false, &pattern));
    TRY(match_below(a, "", pattern, text_ends_with(typed, "/"), out));
    return out->count > 0
               ? NULL
               : err_new(ERR_NOT_FOUND, "nothing in %s matches \"%s\"", archive_location(a), typed);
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

static err *add_to_hash(void *h, const void *data, size_t length)
{
    hasher_add(h, data, length);
    return NULL;
}

err *object_digest(archive *a, const char *key, object_layers layers, digest *out)
{
    hasher *h = hasher_new();
    err *e = object_read(a, key, layers, (sink){add_to_hash, h});
    *out = hasher_finish(h);
    return e;
}

err *object_equals_file(archive *a, const char *key, const char *path, bool *is_equal)
{
    AUTO_CLOSE int fd = -1;
    digest stored;
    TRY(object_digest(a, key, (object_layers){true, true}, &stored));
    TRY(file_open(path, O_RDONLY, &fd));
    hasher *h = hasher_new();
    err *e = file_stream(fd, path, 0, UINT64_MAX, (sink){add_to_hash, h});
    *is_equal = digest_equal(hasher_finish(h), stored);
    return e;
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
    sealer *s = sealer_new(form.keys, key, upload_sink(u));
    encoder *packer = encoder_new(form.codec, form.level, ANY_LENGTH, sealer_sink(s));
    err *e = stream_input(fd, name, encoder_sink(packer));
    if (!e)
        e = encoder_finish(packer);
    if (!e)
        e = sealer_finish(s);
    encoder_free(packer);
    sealer_free(s);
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

static err *key_to_remove(const char *typed, char **key)
{
    return err_hint(clean_key(typed, false, key), "`wal-c delete everything` empties an archive");
}

err *objects_remove(archive *a, const char *typed, size_t *count)
{
    AUTO_FREE char *key = NULL;
    AUTO_LISTING store_listing objects = {0};
    AUTO_STRINGS strings keys = {0};
    TRY(key_to_remove(typed, &key));
    TRY(objects_named(a, typed, &objects));
    VEC_EACH (object, &objects)
        strings_add(&keys, str_copy(object->key));
    *count = keys.count;
    if (keys.count == 0)
        return err_new(ERR_NOT_FOUND, "%s has no object or folder \"%s\"", archive_location(a), key);
    return store_remove(archive_store(a), &keys);
}

err *objects_remove_versions(archive *a, const char *typed, const char *id, size_t *count)
{
    AUTO_FREE char *key = NULL;
    AUTO_VERSIONS store_versions versions = {0};
    TRY(key_to_remove(typed, &key));
    TRY(store_list_versions(archive_store(a), &(store_query){.prefix = key}, &versions));
    bool is_alone =
        id || (versions.count > 0 && text_equal(versions.items[0].key, key) && !text_ends_with(typed, "/"));
    *count = 0;
    /* Oldest first, so that an interruption cannot make an old version the current one. */
    for (size_t i = versions.count; i-- > 0;) {
        const store_version *version = &versions.items[i];
        if (!version->id || version->key[strlen(key)] != (is_alone ? '\0' : '/') ||
            (id && !text_equal(version->id, id)))
            continue;
        TRY(store_remove_version(archive_store(a), version));
        ++*count;
    }
    if (*count > 0)
        return NULL;
    if (!id)
        return objects_remove(a, typed, count);
    return err_hint(
        err_new(ERR_NOT_FOUND, "%s has no version \"%s\" of \"%s\"", archive_location(a), id, key),
        "`wal-c st ls --all-versions` lists them");
}
