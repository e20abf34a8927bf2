#include "cmd/report/retention_report.h"

#include "base/when.h"
#include "cmd/cli/output.h"
#include "cmd/report/hold_report.h"
#include "cmd/report/window_report.h"
#include "cmd/settings/wal_g.h"
#include "upkeep/retention/retention.h"

static void list_reasons(const retention_plan *plan, const stored_backup *backup, strings *out)
{
    for (keep_reason reason = 0; reason < KEEP_REASON_COUNT; reason++)
        if (plan_reasons(plan, backup) & 1U << reason)
            strings_add(out, str_copy(keep_reason_name(reason)));
}

static uint64_t stored_bytes(const stored_backup *backup)
{
    return backup->folder ? backup->folder->bytes : 0;
}

static uint64_t freed_bytes(const retention_result *result)
{
    return result->backups.bytes + result->leftovers.bytes + result->wal.bytes;
}

static json_t *json_backup(const retention_plan *plan, const stored_backup *backup)
{
    AUTO_STRINGS strings reasons = {0};
    list_reasons(plan, backup, &reasons);
    return json_pack("{so so so sb sb so}", "backup_name", json_text(backup->info->name), "finish_time",
                     json_time(backup->finished), "stored_size", json_u64(stored_bytes(backup)), "restorable",
                     !backup->flaw, "keep", !plan_removes_backup(plan, backup), "reasons",
                     json_strings(&reasons));
}

static json_t *json_result(const retention_result *result, bool confirm)
{
    json_t *backups = json_array(), *leftovers = json_array();
    VEC_EACH (backup, &result->stock.backups)
        if (!backup->inherited)
            json_array_append_new(backups, json_backup(&result->plan, backup));
    VEC_EACH (folder, &result->stock.folders)
        if (plan_removes_leftover(&result->plan, folder))
            json_array_append_new(leftovers, json_text(folder->name));
    return json_pack("{sb so so so so so so so}", "deleted", confirm, "backups", backups, "leftovers",
                     leftovers, "wal_objects", json_u64(result->wal.objects), "wal_size",
                     json_u64(result->wal.bytes), "size", json_u64(freed_bytes(result)), "windows",
                     json_windows(&result->windows), "holds", json_holds(&result->stock.holds));
}

static void add_row(table *rows, const char *action, const char *name, instant finished, uint64_t bytes,
                    const char *why)
{
    table_add(rows, "%s ", action);
    table_add(rows, "%s ", name);
    table_add(rows, "%s ", finished ? format_instant_as(finished, "%F %T+00").text : "-");
    table_add(rows, "%s ", format_size(bytes).text);
    table_add(rows, "%s", why);
}

static size_t say_backups(const retention_result *result)
{
    table rows = {.columns = 5};
    size_t removed = 0;
    VEC_EACH (backup, &result->stock.backups) {
        if (backup->inherited)
            continue;
        AUTO_STRINGS strings notes = {0};
        bool goes = plan_removes_backup(&result->plan, backup);
        list_reasons(&result->plan, backup, &notes);
        if (backup->flaw)
            strings_add(&notes, str_format("NOT RESTORABLE: %s", backup->flaw));
        if (backup->info->damaged_pages > 0)
            strings_add(&notes, str_copy("HAS DAMAGED PAGES"));
        AUTO_FREE char *why = strings_join(&notes, ", ");
        add_row(&rows, goes ? "delete" : "keep", backup->info->name, backup->finished, stored_bytes(backup),
                *why ? why : "-");
        removed += goes;
    }
    VEC_EACH (folder, &result->stock.folders)
        if (plan_removes_leftover(&result->plan, folder))
            add_row(&rows, "delete", folder->name, 0, folder->bytes, "left over");
    if (rows.cells.count > 0) {
        table_say(&rows);
        say("%s", "");
    }
    return removed;
}

static void say_result(const retention_result *result, bool confirm)
{
    size_t removed = say_backups(result);
    say_holds(&result->stock.holds);
    if (result->windows.count > 0)
        say("What %s be recovered:", confirm ? "can still" : "could still");
    say_windows(&result->windows);
    if (removed + result->wal.objects + result->leftovers.objects == 0) {
        say("There is nothing to delete.");
        return;
    }
    /* WAL-G logs each key, and scripts look for these folders among them. */
    if (called_as_wal_g())
        say("Folders affected:%s%s", result->wal.objects > 0 ? " " WAL_FOLDER : "",
            removed + result->leftovers.objects > 0 ? " " BACKUP_FOLDER : "");
    say("%s %s: %zu backup%s (%s), %zu WAL file%s (%s) and leftovers (%s).%s",
        confirm ? "Freed" : "Would free", format_size(freed_bytes(result)).text, removed,
        removed == 1 ? "" : "s", format_size(result->backups.bytes).text, result->wal.objects,
        result->wal.objects == 1 ? "" : "s", format_size(result->wal.bytes).text,
        format_size(result->leftovers.bytes).text, confirm ? "" : " Add --confirm to do it.");
}

err *retention_run_and_describe(archive *a, root_chooser choose, const void *request, bool confirm,
                                json_t *document)
{
    retention_result result;
    err *e = retention_run(a, choose, request, confirm, &result);
    if (!e && document)
        json_object_update_new(document, json_result(&result, confirm));
    else if (!e)
        say_result(&result, confirm);
    retention_result_free(&result);
    return e;
}

err *retention_run_and_report(invocation *call, root_chooser choose, const void *request, bool confirm)
{
    AUTO_JSON json_t *document = call->json ? json_object() : NULL;
    TRY(retention_run_and_describe(call->archive, choose, request, confirm, document));
    if (document)
        say_json(json_incref(document), 0);
    return NULL;
}
