/* The list of commands, in the order that help shows them. */
#include <string.h>

#include "base/text.h"
#include "cmd/cli/command.h"

extern const command init_command;
extern const command check_command;
extern const command wal_push_command;
extern const command wal_fetch_command;
extern const command place_tablespaces_command;
extern const command recovery_end_command;
extern const command wal_receive_command;
extern const command daemon_command;
extern const command backup_push_command;
extern const command backup_list_command;
extern const command merge_command;
extern const command backup_mark_command;
extern const command restore_command;
extern const command backup_fetch_command;
extern const command promote_command;
extern const command discard_command;
extern const command resolve_command;
extern const command clone_command;
extern const command patroni_restore_command;
extern const command patroni_clone_command;
extern const command patroni_bootstrap_command;
extern const command branch_create_command;
extern const command branch_list_command;
extern const command branch_delete_command;
extern const command status_command;
extern const command events_command;
extern const command verify_command;
extern const command drill_command;
extern const command wal_show_command;
extern const command wal_verify_command;
extern const command policy_command;
extern const command expire_command;
extern const command copy_command;
extern const command delete_retain_command;
extern const command delete_before_command;
extern const command delete_target_command;
extern const command delete_garbage_command;
extern const command delete_everything_command;
extern const command st_ls_command;
extern const command st_cat_command;
extern const command st_get_command;
extern const command st_put_command;
extern const command st_rm_command;
extern const command st_check_read_command;
extern const command st_check_write_command;
extern const command completion_command;
extern const command manual_command;

/* clang-format off */
const command *const commands[] = {
    &init_command,
    &check_command,
    &wal_push_command,
    &wal_fetch_command,
    &recovery_end_command,
    &place_tablespaces_command,
    &wal_receive_command,
    &daemon_command,
    &backup_push_command,
    &backup_list_command,
    &merge_command,
    &backup_mark_command,
    &restore_command,
    &backup_fetch_command,
    &promote_command,
    &resolve_command,
    &clone_command,
    &discard_command,
    &branch_create_command,
    &branch_list_command,
    &branch_delete_command,
    &patroni_restore_command,
    &patroni_clone_command,
    &patroni_bootstrap_command,
    &status_command,
    &events_command,
    &verify_command,
    &drill_command,
    &wal_show_command,
    &wal_verify_command,
    &policy_command,
    &expire_command,
    &copy_command,
    &delete_retain_command,
    &delete_before_command,
    &delete_target_command,
    &delete_garbage_command,
    &delete_everything_command,
    &st_ls_command,
    &st_cat_command,
    &st_get_command,
    &st_put_command,
    &st_rm_command,
    &st_check_read_command,
    &st_check_write_command,
    &completion_command,
    &manual_command,
    NULL,
};
/* clang-format on */

bool command_is_in_family(const command *c, const char *family)
{
    return text_starts_with(c->name, family) && c->name[strlen(family)] == ' ';
}
