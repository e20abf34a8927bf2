#include "wal/objects/role.h"

#include <string.h>

#include "archive/mirrors.h"
#include "archive/record.h"
#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"
#include "wal/objects/known_archives.h"

err *role_read(const char *data_directory, server_role *out)
{
    AUTO_FREE char *path = path_join(data_directory, ROLE_FILE);
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *role = NULL;
    *out = (server_role){0};
    err *e = file_read_all(path, &text);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    TRY(err_wrap(json_parse(&text, &role), "\"%s\"", path));
    out->archive = str_copy(json_member_text(role, "archive"));
    out->branch = str_copy(json_member_text(role, "branch"));
    out->is_copy = json_is_true(json_object_get(role, "copy"));
    out->tablespace_folder = str_copy(json_member_text(role, "tablespace_folder"));
    out->beside_source = json_is_true(json_object_get(role, "beside_source"));
    json_member_u64(role, "replay_from", &out->replay_from);
    json_member_u64(role, "replay_until", &out->replay_until);
    json_member_u64(role, "planned_end", &out->planned_end);
    uint64_t created = 0;
    json_member_u64(role, "branch_created", &created);
    out->branch_created = (instant)created;
    const char *from;
    json_t *to;
    json_object_foreach (json_object_get(role, "tablespaces"), from, to) {
        strings_add(&out->mapped_from, str_copy(from));
        const char *place = json_is_string(to) ? json_string_value(to) : from;
        strings_add(&out->mapped_to, *place == '/' ? str_copy(place) : path_join(data_directory, place));
    }
    return out->archive && out->tablespace_folder ? NULL : err_new(ERR_CORRUPT, "\"%s\" lacks a field", path);
}

err *role_write(const char *data_directory, const server_role *role)
{
    json_t *tablespaces = json_object();
    AUTO_FREE char *inside = str_format("%s/", data_directory);
    for (size_t i = 0; i < role->mapped_from.count; i++) {
        /* A place inside the directory moves with it. */
        const char *place = role->mapped_to.items[i];
        json_object_set_new(tablespaces, role->mapped_from.items[i],
                            json_text(text_starts_with(place, inside) ? place + strlen(inside) : place));
    }
    AUTO_JSON json_t *document =
        json_pack("{so so sb sb so so so so}", "archive", json_text(role->archive), "branch",
                  json_text(role->branch), "copy", role->is_copy, "beside_source", role->beside_source,
                  "replay_from", json_u64(role->replay_from), "replay_until", json_u64(role->replay_until),
                  "tablespace_folder", json_text(role->tablespace_folder), "tablespaces", tablespaces);
    json_object_set_new(document, "branch_created", json_u64((uint64_t)role->branch_created));
    json_object_set_new(document, "planned_end", json_u64(role->planned_end));
    AUTO_FREE char *path = path_join(data_directory, ROLE_FILE);
    AUTO_BUF buf text = {0};
    record_print(document, RECORD_INDENTED_WITH_NEWLINE, &text);
    return file_replace(path, text.data, text.length);
}

void role_free(server_role *role)
{
    free(role->archive);
    free(role->branch);
    free(role->tablespace_folder);
    strings_free(&role->mapped_from);
    strings_free(&role->mapped_to);
}

/* Links can give a directory store several names. */
static bool same_archive(const char *a, const char *b)
{
    return text_equal(a, b) || (*a == '/' && *b == '/' && path_is_same_place(a, b));
}

static err *check_same_branch(archive *a, const server_role *role)
{
    TRY(archive_load_branch(a));
    if (!role->branch_created || role->branch_created == archive_branch(a)->created)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "this server belongs to a branch %s that has since been deleted", role->branch),
        "the branch that has the name now is another; remove this server, or give it an archive of its own "
        "with `wal-c init`");
}

static err *check_role(archive *a, const server_role *role)
{
    AUTO_FREE char *location = text_as_utf8(archive_location(archive_main(archive_first(a))));
    if (!role->archive || !same_archive(role->archive, location))
        return NULL;
    if (role->is_copy)
        return err_hint(
            err_new(ERR_INVALID, "this server is a copy, and must not write to %s", location),
            "give it an archive of its own with `wal-c init`; to make it the cluster instead, restore "
            "it again with --take-over");
    if (text_equal(role->branch, archive_branch_name(a)))
        return check_same_branch(a, role);
    return err_hint(err_new(ERR_INVALID, "this server belongs to %s%s, and must not write to %s",
                            role->branch ? "branch " : "the main archive", role->branch ? role->branch : "",
                            archive_location(a)),
                    "use the settings in its own wal-c.conf");
}

err *role_check_writer(archive *a, const char *data_directory)
{
    AUTO_ROLE server_role role = {0};
    TRY(role_read(data_directory, &role));
    TRY(check_role(a, &role));
    return known_archives_refuse_vanished(a, data_directory);
}

char *role_setting(const archive *a, bool is_copy)
{
    buf text = {0};
    AUTO_JSON json_t *role =
        json_pack("{so so sb}", "archive", json_text(archive_location(archive_main(archive_first(a)))),
                  "branch", json_text(archive_branch_name(a)), "copy", is_copy);
    if (is_copy || archive_branch_name(a))
        json_print(role, 0, &text);
    return buf_take(&text);
}

err *role_check_setting(archive *a, const char *setting)
{
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *role = NULL;
    /* A branch numbers its timelines as its parent does, so the parent's WAL could pass for its own. */
    if (!setting || !*setting)
        return archive_branch_name(a)
                   ? err_hint(err_new(ERR_INVALID, "this server does not belong to branch %s",
                                      archive_branch_name(a)),
                              "connect to the branch's own server with -h and -p, or leave out --branch")
                   : NULL;
    buf_puts(&text, setting);
    TRY(err_wrap(json_parse(&text, &role), "the server's setting " ROLE_SETTING));
    return check_role(a, &(server_role){.archive = (char *)json_member_text(role, "archive"),
                                        .branch = (char *)json_member_text(role, "branch"),
                                        .is_copy = json_is_true(json_object_get(role, "copy"))});
}
