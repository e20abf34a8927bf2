#include "recovery/configure/recovery_setup.h"

#include "recovery/configure/cluster_files.h"
#include "wal/objects/role.h"

err *recovery_setup_begin_check(const recovery_setup *setup, host_request host)
{
    const new_server *server = setup->server;
    host.changes = &server->changes;
    host.has_found_programs = host.programs != NULL;
    host.programs = host.programs ? host.programs : server->programs;
    host.is_standby = new_server_is_standby(server);
    host.starts_here = new_server_starts_here(server);
    if (!new_server_is_patronis(server))
        TRY(cluster_files_check(setup->data_directory, host.major_version));
    return host_fit_begin(&host, setup->data_directory, setup->fit);
}

err *recovery_setup_take_files(recovery_setup *setup, const destination *d)
{
    control written;
    TRY(destination_control(d, &written));
    limits_raise(&setup->limits, &written.limits);
    setup->moves_tablespaces = d->mapped_from.count > 0 || d->is_fenced ||
                               (new_server_is_standby(setup->server) && setup->beside_source);
    return NULL;
}

err *recovery_setup_write_role(const recovery_setup *setup, const destination *d,
                               const char *tablespace_folder)
{
    const archive *a = setup->archive;
    const recovery_plan *plan = setup->plan;
    bool stops = plan->last_record || plan->goal.target.kind != TARGET_NONE;
    return role_write(d->root, &(server_role){.archive = (char *)(a ? archive_location(archive_main(a)) : ""),
                                              .branch = a ? (char *)archive_branch_name(a) : NULL,
                                              .branch_created = a ? archive_branch(a)->created : 0,
                                              .is_copy = new_server_is_copy(setup->server),
                                              .planned_end = plan->end,
                                              .beside_source = setup->beside_source,
                                              .replay_from = plan->backup->start,
                                              .replay_until = stops ? plan->end : LSN_NEVER,
                                              .tablespace_folder = (char *)tablespace_folder,
                                              .mapped_from = d->mapped_from,
                                              .mapped_to = d->mapped_to});
}
