/* The list of commands, in the order that help shows them. */
#include <string.h>

#include "base/text.h"
#include "cmd/cli/command.h"

/* clang-format off */
#define EACH_COMMAND(COMMAND) \
    COMMAND(init) \
    COMMAND(check) \
    COMMAND(wal_push) \
    COMMAND(wal_fetch) \
    COMMAND(wal_prefetch) \
    COMMAND(recovery_end) \
    COMMAND(place_tablespaces) \
    COMMAND(wal_receive) \
    COMMAND(daemon) \
    COMMAND(backup_push) \
    COMMAND(backup_list) \
    COMMAND(merge) \
    COMMAND(backup_mark) \
    COMMAND(restore) \
    COMMAND(fill) \
    COMMAND(backup_fetch) \
    COMMAND(wal_restore) \
    COMMAND(undo) \
    COMMAND(extract) \
    COMMAND(undelete) \
    COMMAND(promote) \
    COMMAND(resolve) \
    COMMAND(clone) \
    COMMAND(discard) \
    COMMAND(branch_create) \
    COMMAND(branch_list) \
    COMMAND(branch_reset) \
    COMMAND(branch_delete) \
    COMMAND(patroni_restore) \
    COMMAND(patroni_clone) \
    COMMAND(patroni_bootstrap) \
    COMMAND(status) \
    COMMAND(events) \
    COMMAND(verify) \
    COMMAND(drill) \
    COMMAND(wal_show) \
    COMMAND(wal_verify) \
    COMMAND(flags) \
    COMMAND(policy) \
    COMMAND(expire) \
    COMMAND(copy) \
    COMMAND(delete_retain) \
    COMMAND(delete_before) \
    COMMAND(delete_target) \
    COMMAND(delete_garbage) \
    COMMAND(delete_hold) \
    COMMAND(delete_everything) \
    COMMAND(st_ls) \
    COMMAND(st_stat) \
    COMMAND(st_cat) \
    COMMAND(st_get) \
    COMMAND(st_put) \
    COMMAND(st_rm) \
    COMMAND(st_copy) \
    COMMAND(st_transfer_backups) \
    COMMAND(st_transfer_wal) \
    COMMAND(st_transfer_files) \
    COMMAND(st_check_read) \
    COMMAND(st_check_write) \
    COMMAND(completion) \
    COMMAND(manual)
/* clang-format on */

#define DECLARE(name) extern const command name##_command;
#define ADDRESS(name) &name##_command,

EACH_COMMAND(DECLARE)
const command *const commands[] = {EACH_COMMAND(ADDRESS) NULL};

bool command_is_in_family(const command *c, const char *family)
{
    return text_starts_with(c->name, family) && c->name[strlen(family)] == ' ';
}
