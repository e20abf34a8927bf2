#include "base/log.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "recovery/branch/writer.h"

static const option options[] = {{0}};

typedef struct {
    archive *main;
    const branch_records *branches;
} survey;

static err *find_writer(void *context, size_t index, void *writers)
{
    const survey *s = context;
    return branch_writer_find(s->main, &s->branches->items[index], (branch_writer *)writers + index);
}

static void add_row(table *t, const branch_record *branch, const branch_writer *writer)
{
    table_add(t, "%s", branch->name);
    table_add(t, "%s", branch->parent ? branch->parent : "-");
    table_add(t, "%u", history_timeline(&branch->inherited));
    table_add(t, "%s", format_lsn(branch_fork(branch)).text);
    table_add(t, "%s", branch->backup);
    table_add(t, "%s", format_instant_as(branch->created, "%FT%TZ").text);
    table_add(t, "%s%s", branch->expires ? format_instant_as(branch->expires, "%FT%TZ").text : "-",
              branch_is_past_its_time(branch) ? "(past)" : "");
    table_add(t, "%s", writer_state_name(writer->state));
    table_add(t, "%s", writer->place.host ? writer->place.host : "-");
    table_add(t, "%s", writer->port ? label_of("%u", writer->port).text : "-");
    table_add(t, "%s", writer->place.data_directory ? writer->place.data_directory : "-");
}

static void say_table(const branch_records *branches, const branch_writer *writers)
{
    static const char *const headings[] = {"name",        "parent",  "timeline", "fork_lsn",
                                           "backup_name", "created", "expires",  "state",
                                           "host",        "port",    "directory"};
    table t = {.columns = COUNT_OF(headings)};
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        table_add(&t, "%s", headings[i]);
    for (size_t i = 0; i < branches->count; i++)
        add_row(&t, &branches->items[i], &writers[i]);
    table_say(&t);
}

static json_t *json_rows(const branch_records *branches, const branch_writer *writers)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < branches->count; i++) {
        const branch_record *branch = &branches->items[i];
        const branch_writer *writer = &writers[i];
        json_t *row = json_branch(branch);
        json_object_set_new(row, "expires", json_time(branch->expires));
        json_object_set_new(row, "expired", json_boolean(branch_is_past_its_time(branch)));
        json_object_set_new(row, "state", json_string(writer_state_name(writer->state)));
        json_object_set_new(row, "host", json_text(writer->place.host));
        json_object_set_new(row, "port", writer->port ? json_integer(writer->port) : json_null());
        json_object_set_new(row, "directory", json_text(writer->place.data_directory));
        json_array_append_new(rows, row);
    }
    return rows;
}

static err *run(invocation *call)
{
    archive *main = archive_main(call->archive);
    cluster_identity owner;
    AUTO_BRANCH_RECORDS branch_records branches = {0};
    TRY(archive_owner(main, &owner));
    TRY(branch_records_list(archive_store(main), &branches));
    AUTO_FREE branch_writer *writers = mem_zeroed(branches.count + 1, sizeof *writers);
    err *e = run_for_each(archive_engine(main)->size.download_connections, writers, branches.count,
                          find_writer, &(survey){main, &branches});
    if (!e && call->json)
        say_json(json_rows(&branches, writers), 0);
    else if (!e && branches.count > 0)
        say_table(&branches, writers);
    else if (!e)
        log_info("%s has no branches", archive_location(main));
    for (size_t i = 0; i < branches.count; i++)
        branch_writer_free(&writers[i]);
    return e;
}

const command branch_list_command = {
    .name = "branch list",
    .group = "Branch",
    .summary = "list the branches",
    .details = "Lists each branch with its parent, its fork and its expiry, and the state, host, port and "
               "directory of its server. `status` draws them.",
    .example = "branch list",
    .options = options,
    .has_json = true,
    .run = run,
};
