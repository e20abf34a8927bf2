#include "postgres/system_tool.h"

#include <string.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

/* The first line that calls itself an error, or else the first of all. */
static err *complaint_in(const buf *output, const char *program)
{
    const char *line = strcasestr(output->data, "error: ");
    line = line ? line + strlen("error: ") : output->data;
    return err_new(ERR_SYSTEM, "%s: %.*s", program, (int)strcspn(line, "\n"), line);
}

err *system_tool_run(const char *const *argv, buf *output)
{
    AUTO_FREE char *path = path_join("/usr/bin", argv[0]);
    if (!file_exists(path))
        str_replace(&path, path_join("/bin", argv[0]));
    if (!file_exists(path))
        return err_new(ERR_INVALID, "%s is not installed", argv[0]);

    VEC(const char *) words = {0}, environment = {0};
    VEC_PUSH(&words, path);
    for (const char *const *word = argv + 1; *word; word++)
        VEC_PUSH(&words, *word);
    VEC_PUSH(&words, NULL);
    VEC_PUSH(&environment, "PATH=/usr/sbin:/usr/bin:/sbin:/bin");
    VEC_PUSH(&environment, "LANG=C.UTF-8");
    for (char **assignment = environ; *assignment; assignment++)
        if (text_starts_with(*assignment, "PG_CLUSTER_CONF_ROOT=") ||
            text_starts_with(*assignment, "PGSYSCONFDIR="))
            VEC_PUSH(&environment, *assignment);
    VEC_PUSH(&environment, NULL);

    AUTO_BUF buf own = {0};
    output = output ? output : &own;
    err *e = process_run(
        &(process_spec){.argv = words.items, .environment = environment.items, .merge_stderr = true}, output);
    VEC_FREE(&words);
    VEC_FREE(&environment);
    return e && output->length > 0 && !err_is(e, ERR_CANCELLED) ? err_first(complaint_in(output, argv[0]), e)
                                                                : e;
}
