#include "base/path.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/text.h"

char *path_join(const char *directory, const char *name)
{
    bool needs_slash = *directory && *name && !text_ends_with(directory, "/");
    char *joined = mem_alloc(strlen(directory) + strlen(name) + 2);
    stpcpy(stpcpy(stpcpy(joined, directory), needs_slash ? "/" : ""), name);
    return joined;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return str_copy(".");
    return str_copy_n(path, MAX((size_t)(slash - path), 1));
}

char *path_absolute(const char *path)
{
    AUTO_FREE char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    if (*path != '/' && !here)
        return str_copy(path);
    AUTO_FREE char *whole = str_format("%s/%s", here ? here : "", path);
    buf clean = {0};
    for (char *rest = whole, *part; (part = strsep(&rest, "/"));)
        if (*part && strcmp(part, ".") != 0)
            buf_printf(&clean, "/%s", part);
    if (clean.length == 0)
        buf_putc(&clean, '/');
    return buf_take(&clean);
}

const char *path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_resolve(const char *path)
{
    char *resolved = realpath(path, NULL);
    if (resolved)
        return resolved;
    AUTO_FREE char *parent = path_parent(path);
    if (strcmp(parent, path) == 0)
        return str_copy(path);
    AUTO_FREE char *resolved_parent = path_resolve(parent);
    return path_join(resolved_parent, path_base(path));
}

bool path_is_plain(const char *path)
{
    AUTO_FREE char *framed = str_format("/%s/", path);
    return strlen(path) < PATH_MAX && !strstr(framed, "//") && !strstr(framed, "/./") && !path_climbs(path);
}

bool path_climbs(const char *path)
{
    for (const char *at = path; (at = strstr(at, "..")); at++)
        if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/'))
            return true;
    return false;
}

bool path_is_uncertain(const char *path)
{
    AUTO_FREE char *resolved = path_resolve(path);
    return path_climbs(resolved);
}

bool path_is_within(const char *path, const char *directory)
{
    AUTO_FREE char *inner = path_resolve(path);
    AUTO_FREE char *outer = path_resolve(directory);
    size_t length = strlen(outer);
    return text_starts_with(inner, outer) && (length == 1 || inner[length] == '/' || !inner[length]);
}

bool path_is_same_place(const char *a, const char *b)
{
    return path_is_within(a, b) && path_is_within(b, a);
}

bool path_is_same(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool path_is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}
