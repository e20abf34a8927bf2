/* What must be installed on the host: locales, libraries, commands and features of the kernel. */
#include <errno.h>
#include <locale.h>
#include <string.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/conf_values.h"
#include "postgres/database_locales.h"
#include "postgres/libraries.h"
#include "recovery/host/inspection.h"

#define MOST_DATABASES_NAMED 5

static bool has_locale(const char *name)
{
    locale_t locale = newlocale(LC_CTYPE_MASK | LC_COLLATE_MASK, name, (locale_t)0);
    if (locale)
        freelocale(locale);
    return locale != (locale_t)0;
}

void check_locale(inspection *in, const host_setting *row, const char *value)
{
    AUTO_FREE char *remedy = str_format("install that locale, or change it with --set %s=C", row->name);
    host_problem problem = problem_with(row);
    problem.remedy = remedy;
    if (*value && !has_locale(value))
        inspection_report(in, problem, "this host lacks the locale \"%s\"", value);
}

static bool is_skipped(const inspection *in, uint32_t oid)
{
    const skipped_databases *skipped = in->fit->request.skipped;
    for (size_t i = 0; skipped && i < skipped->count; i++)
        if (skipped->items[i]->oid == oid)
            return true;
    return false;
}

/* Databases that have the same problem share a finding. */
typedef struct {
    strings problems, names;
    VEC(size_t) counts;
} database_groups;

static void add_to_group(database_groups *groups, char *problem, const char *database)
{
    size_t at = 0;
    while (at < groups->problems.count && !text_equal(groups->problems.items[at], problem))
        at++;
    if (at == groups->problems.count) {
        strings_add(&groups->problems, problem);
        strings_add(&groups->names, str_format("database \"%s\"", database));
        VEC_PUSH(&groups->counts, 1);
        return;
    }
    free(problem);
    char **names = &groups->names.items[at];
    if (++groups->counts.items[at] <= MOST_DATABASES_NAMED)
        str_replace(names, str_format("%s, \"%s\"", *names, database));
    else if (groups->counts.items[at] == MOST_DATABASES_NAMED + 1)
        str_replace(names, str_format("%s and others", *names));
}

static void report_groups(inspection *in, database_groups *groups, host_problem problem)
{
    for (size_t i = 0; i < groups->problems.count; i++) {
        problem.setting = groups->names.items[i];
        inspection_report(in, problem, "%s", groups->problems.items[i]);
    }
    strings_free(&groups->problems);
    strings_free(&groups->names);
    VEC_FREE(&groups->counts);
}

/* NULL unless it is glibc, whose version is what the server records. */
static const char *own_library_version(char *room, size_t size)
{
#ifdef _CS_GNU_LIBC_VERSION
    if (confstr(_CS_GNU_LIBC_VERSION, room, size) > 0 && text_starts_with(room, "glibc "))
        return room + strlen("glibc ");
#endif
    return NULL;
}

/*
 * The server starts without a database's locale, and then refuses every connection to that database. Under
 * Patroni this is only a warning, since no flag would lead past a refusal there.
 */
void check_database_locales(inspection *in)
{
    database_locales databases = {0};
    database_groups missing = {0}, resorted = {0};
    char room[64];
    const char *version = own_library_version(room, sizeof room);
    log_and_free(LOG_DEBUG, database_locales_read(in->config->files.base, in->config->data_directory,
                                                  in->fit->request.major_version, &databases));
    VEC_EACH (database, &databases) {
        const char *lacking = !has_locale(database->collation)        ? database->collation
                              : !has_locale(database->character_type) ? database->character_type
                                                                      : NULL;
        if (is_skipped(in, database->oid))
            continue;
        if (lacking)
            add_to_group(&missing, str_format("this host lacks the locale \"%s\"", lacking), database->name);
        else if (version && database->library_version && !text_equal(version, database->library_version))
            add_to_group(&resorted,
                         str_format("glibc %s sorted the indexes on text, and this host has %s",
                                    database->library_version, version),
                         database->name);
    }
    report_groups(in, &missing,
                  (host_problem){.remedy = "install it, as with locale-gen or a langpack, since no setting "
                                           "can replace it"});
    report_groups(
        in, &resorted,
        (host_problem){.is_minor = true,
                       .remedy = "check them with amcheck or REINDEX them before you rely on them"});
    database_locales_free(&databases);
}

/* Doing without a library is never safe: it may audit, check passwords, or be needed to replay the WAL. */
static void look_for_libraries(inspection *in, const host_setting *row, const char *value, const char *folder)
{
    AUTO_STRINGS strings names = {0};
    AUTO_STRINGS strings present = {0};
    AUTO_STRINGS strings missing = {0};
    const char *search_path = inspection_value(in, "dynamic_library_path");
    if (!in->fit->libraries || (in->fit->sees_only_some && !*search_path))
        return;
    conf_split_list(value, &names);
    VEC_EACH (name, &names) {
        bool has_folder = strchr(*name, '/');
        AUTO_FREE char *wanted = has_folder && **name != '$' ? inspection_path(in, *name)
                                                             : path_join(has_folder ? "" : folder, *name);
        AUTO_FREE char *found = library_find(in->fit->libraries, search_path, wanted);
        AUTO_FREE char *inside = *wanted == '/' ? conf_path_inside(in->config->data_directory, wanted) : NULL;
        strings_add(found || inside ? &present : &missing, str_copy(*name));
    }
    AUTO_FREE char *rest = conf_join_list(&present);
    AUTO_FREE char *flag = set_flag(row->name, rest);
    AUTO_FREE char *remedy = str_format("install what is missing, or do without it with %s", flag);
    AUTO_FREE char *list = strings_join(&missing, ", ");
    if (missing.count > 0)
        inspection_report(in, (host_problem){row->name, .is_minor = row->is_minor, .remedy = remedy},
                          "PostgreSQL %d on this host lacks %s", in->fit->request.major_version, list);
}

void check_libraries(inspection *in, const host_setting *row, const char *value)
{
    look_for_libraries(in, row, value, "");
}

void check_plugins(inspection *in, const host_setting *row, const char *value)
{
    look_for_libraries(in, row, value, "$libdir/plugins");
}

void check_search_path(inspection *in, const host_setting *row, const char *value)
{
    AUTO_FREE char *folders = str_copy(value);
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));)
        if (*folder == '/' && !file_exists(folder))
            inspection_report(in, problem_with(row), "\"%s\" does not exist", folder);
}

/* Only a program named by a plain path is judged: the server's PATH and shell may differ from ours. */
void check_program(inspection *in, const host_setting *row, const char *value)
{
    const char *start = value + strspn(value, " \t");
    AUTO_FREE char *program = str_copy_n(start, strcspn(start, " \t;|&<>"));
    AUTO_FREE char *inside = *program == '/' ? conf_path_inside(in->config->data_directory, program) : NULL;
    AUTO_FREE char *remedy = str_format("install it, or name another with --set %s=COMMAND", row->name);
    if (*program == '/' && !inside && !strpbrk(program, "\"'\\$`%*?") && access(program, X_OK) != 0)
        inspection_report(in, (host_problem){row->name, .is_minor = row->is_minor, .remedy = remedy},
                          "this host lacks the program \"%s\"", program);
}

/* Where it is allowed, the call fails only for its missing argument. Containers commonly forbid it. */
static bool has_io_uring(void)
{
    return syscall(SYS_io_uring_setup, 1, NULL) < 0 && errno != ENOSYS && errno != EPERM && errno != EACCES;
}

void check_io_method(inspection *in, const host_setting *row, const char *value)
{
    if (strcasecmp(value, "io_uring") == 0 && !has_io_uring())
        inspection_report(in, problem_with(row), "this host does not allow io_uring");
}
