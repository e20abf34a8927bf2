#include "postgres/libraries.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

#define MACRO "$libdir"
#define ALWAYS_INSTALLED "plpgsql.so"

char *library_directory(const char *programs)
{
    static const char *const usual[] = {"../lib", "../lib/postgresql", "../lib64", "../lib64/pgsql"};
    AUTO_FREE char *pg_config = path_join(programs, "pg_config");
    AUTO_BUF buf output = {0};
    /* Some distributions have it only in their packages for developers. */
    if (access(pg_config, X_OK) == 0)
        err_free(process_run(&(process_spec){.argv = (const char *[]){pg_config, "--pkglibdir", NULL},
                                             .merge_stderr = true,
                                             .timeout = 30},
                             &output));
    if (output.length > 0 && dir_has(text_trim(output.data), ALWAYS_INSTALLED))
        return str_copy(text_trim(output.data));
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        AUTO_FREE char *directory = path_join(programs, usual[i]);
        if (dir_has(directory, ALWAYS_INSTALLED))
            return realpath(directory, NULL);
    }
    return NULL;
}

static char *existing(const char *directory, const char *path)
{
    char *expanded =
        text_starts_with(path, MACRO) ? str_format("%s%s", directory, path + strlen(MACRO)) : str_copy(path);
    struct stat status;
    if (stat(expanded, &status) != 0 || S_ISDIR(status.st_mode) || access(expanded, R_OK) != 0)
        str_replace(&expanded, NULL);
    return expanded;
}

static char *find_file(const char *directory, const char *search_path, const char *name)
{
    if (strchr(name, '/'))
        return existing(directory, name);
    AUTO_FREE char *folders = str_copy(*search_path ? search_path : MACRO);
    char *found = NULL;
    for (char *rest = folders, *folder; !found && (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = path_join(folder, name);
        found = existing(directory, path);
    }
    return found;
}

char *library_find(const char *directory, const char *search_path, const char *name)
{
    AUTO_FREE char *with_suffix = str_format("%s.so", name);
    char *found = find_file(directory, search_path, name);
    return found ? found : find_file(directory, search_path, with_suffix);
}

/* The names that a library imports stand in its file as plain strings. */
bool library_uses(const char *file, const char *function)
{
    AUTO_CLOSE int fd = open(file, O_RDONLY | O_CLOEXEC);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    void *bytes = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return true;
    bool found = memmem(bytes, (size_t)size, function, strlen(function) + 1) != NULL;
    munmap(bytes, (size_t)size);
    return found;
}
