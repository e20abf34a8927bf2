#include "storage/file/folder.h"

#include <string.h>

#include "base/file.h"

char *folder_path_of(store *s, const char *key)
{
    return path_join(((file_store *)s)->root, key);
}

/* Keys hold names found in the archive or copied from a bucket, where ".." is a name like any other. */
err *folder_check_key(const char *key)
{
    return path_climbs(key) ? err_new(ERR_CORRUPT, "the key \"%s\" leads out of the archive", key) : NULL;
}

/*
 * The root is created by the first write, but only in a parent that exists: a missing parent more likely
 * means that a volume is not mounted.
 */
err *folder_require_parent(store *s)
{
    AUTO_FREE char *parent = path_parent(((file_store *)s)->root);
    if (file_exists(parent))
        return NULL;
    return err_hint(err_as(ERR_INVALID, err_errno("directory \"%s\"", parent)),
                    "check the archive's path, and that its volume is mounted");
}

/*
 * A top-level folder may be a symbolic link to another volume. One further down must not lead out of that
 * folder, since anyone who can write to the archive could have put it there.
 */
err *folder_check_may_change(store *s, const char *key)
{
    TRY(folder_check_key(key));
    size_t top_length = strcspn(key, "/");
    if (!key[top_length] || !strchr(key + top_length + 1, '/'))
        return NULL;
    AUTO_FREE char *top = str_format("%s/%.*s", ((file_store *)s)->root, (int)top_length, key);
    AUTO_FREE char *path = folder_path_of(s, key);
    AUTO_FREE char *directory = path_parent(path);
    if (path_is_within(directory, top))
        return NULL;
    return err_hint(err_new(ERR_DENIED, "\"%s\" lies behind a link that leads out of the archive", path),
                    "remove the link, or put what it leads to in its place");
}

bool folder_is_shared(const char *key, const char *other)
{
    ptrdiff_t length = path_base(key) - key;
    return path_base(other) - other == length && memcmp(key, other, (size_t)length) == 0;
}
