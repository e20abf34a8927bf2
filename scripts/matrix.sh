#!/usr/bin/env bash
# matrix.sh ROW...: the main jobs on a major version of PostgreSQL, or what depends on the store on an S3 server.
set -euo pipefail
source scripts/common.sh

# These run on the directory store.
BY_VERSION=(
    backup.py::test_a_node_lost_right_after_its_backup_comes_back
    backup.py::test_the_hints_lead_an_ordinary_role_to_a_backup
    backup_layouts.py::test_tablespaces_come_back_in_their_places
    backup_remote.py::test_full_and_incremental_backups_restore
    backup_standby.py::test_a_standby_under_load_restores_as_a_primary
    backup_with_wal.py::test_a_server_that_does_not_archive
    branch.py::test_a_branch_forks_at_any_target
    clone.py::test_clones_under_load_follow_their_source
    clone.py::test_delta_moves_only_what_differs
    drill.py::test_it_passes_beside_its_source_and_then_finds_a_damaged_index
    event_names.py::test_ddl_is_told_as_it_was_typed
    event_names.py::test_random_ddl_is_named_as_the_server_names_it
    events.py::test_every_kind_is_listed_by_name_and_can_be_undone
    expire.py::test_older_backups_keep_only_their_own_wal
    incremental_property.py
    lost_node.py::test_a_node_is_lost_and_rebuilt_twice
    new_host.py::test_every_text_setting_is_classified
    receive.py::test_a_commit_in_the_open_segment_outlives_the_node
    receive.py::test_it_outlasts_restarts_and_follows_a_promotion
    recovery_targets.py::test_every_target_with_and_without_before
    recovery_targets.py::test_a_dropped_database_comes_back_though_others_committed_during_the_drop
    recovery_targets.py::test_a_pause_holds_at_the_target_past_a_raise_of_max_connections
    recovery_timelines.py::test_a_restore_ends_at_the_fork_if_the_first_segment_is_missing
    restore_places.py::test_a_tablespace_that_only_wal_creates_is_kept_apart
    restore_places.py::test_only_one_database_comes_back
    standby.py::test_replicas_follow_the_archive_through_a_failover
    wal_recovery.py::test_wal_that_goes_on_after_a_record_torn_by_a_crash_is_archived
)
SINCE_17=(incremental.py::test_summaries_serve_only_if_they_cover_everything)
SINCE_19=(postgres_19.py)

# Of these, the cases on S3 run, with the newest PostgreSQL.
BY_STORE=(
    backup.py::test_ctrl_c_leaves_nothing_behind
    backup.py::test_the_next_backup_abandons_the_uploads_of_a_killed_one
    backup_standby.py::test_a_running_backup_keeps_its_name
    backup_standby.py::test_the_name_and_leftovers_of_a_killed_backup_are_taken_over
    branch.py::test_a_branch_is_written_lost_backed_up_and_branched_again
    branch.py::test_delete_removes_only_what_nothing_needs
    chains.py::test_merging_gives_an_equal_full_that_is_preferred
    copy.py::test_the_copy_alone_restores_chains_and_branches
    drill.py::test_targets_checks_and_damage
    expire.py::test_a_running_backup_keeps_its_objects_parent_and_wal
    lost_node.py::test_a_node_is_lost_and_rebuilt_twice
    receive_loss.py::test_a_kill_at_any_moment_loses_no_acknowledged_commit
    restore_delta.py::test_only_frames_with_a_differing_page_are_downloaded
    s3_addressing.py::test_any_path_will_do
    s3_addressing.py::test_a_mistake_is_named_and_no_secret_is_logged
    s3_faults.py::test_a_write_whose_reply_was_lost_is_recognised
    s3_uploads.py::test_a_bit_flipped_on_the_way_is_caught
    s3_uploads.py::test_a_completion_whose_reply_was_lost_is_recognised
    s3_uploads.py::test_the_next_push_clears_what_a_killed_one_left
    setup.py::test_check_warns_until_there_is_a_backup_and_a_timeout
    st.py
    status.py
    tails.py
    verify.py::test_damaged_backups
    wal_fetch.py::test_the_end_of_the_archive_is_absent
    wal_fetch.py::test_a_hole_is_the_end_only_within_the_window_of_uploads
    wal_push.py::test_the_same_wal_is_accepted_again_and_other_wal_is_not
    wal_push.py::test_one_of_several_racing_histories_wins
    wal_push.py::test_a_history_that_is_overtaken_in_flight_loses
    wal_sizes.py
)

# The rest of those need an HTTP proxy.
ON_SFTP=(
    branch.py::test_a_branch_is_written_lost_backed_up_and_branched_again
    branch.py::test_delete_removes_only_what_nothing_needs
    chains.py::test_merging_gives_an_equal_full_that_is_preferred
    copy.py::test_the_copy_alone_restores_chains_and_branches
    drill.py::test_targets_checks_and_damage
    fault_sweeps.py
    lost_node.py::test_a_node_is_lost_and_rebuilt_twice
    setup.py::test_check_warns_until_there_is_a_backup_and_a_timeout
    sftp.py
    status.py
    verify.py::test_damaged_backups
    wal_fetch.py::test_the_end_of_the_archive_is_absent
    wal_fetch.py::test_a_hole_is_the_end_only_within_the_window_of_uploads
    wal_push.py::test_the_same_wal_is_accepted_again_and_other_wal_is_not
    wal_push.py::test_one_of_several_racing_histories_wins
)

on_version() {
    local tests=("${BY_VERSION[@]}")
    (($1 < 17)) || tests+=("${SINCE_17[@]}")
    (($1 < 19)) || tests+=("${SINCE_19[@]}")
    ONLY_POSTGRES=$1 "$PYTHON" -m pytest -q -n 2 -k 'not s3' "${tests[@]/#/tests/system/test_}" || return
    # These depend on how each version uses its files, so all of them run.
    ONLY_POSTGRES=$1 "$PYTHON" -m pytest -q -n 2 tests/system/test_instant_*.py
}

on_store() {
    local chosen=s3
    [[ $1 == *-tls ]] || chosen+=' and not wrong_certificate'
    # Only a store that refuses overwrites can decide between simultaneous writers, or answer a repeat with 412.
    [[ $1 != garage ]] || chosen+=' and not (racing_histories or overtaken_in_flight or write_whose_reply_was_lost)'
    # It makes a missing bucket at the first write.
    [[ $1 != seaweedfs ]] || chosen+=' and not (a_mistake_is_named and bucket)'
    local tests=("${BY_STORE[@]}")
    if [[ $1 == azure || $1 == gcs ]]; then
        # These wait for, or count, requests that only S3 has. test_clouds.py has their like.
        local only_s3='test_s3_ or wrong_certificate or ctrl_c or abandons_the_uploads or keeps_its_name'
        only_s3+=' or leftovers_of_a_killed or failed_replacement or versions_are_listed or travels_in_parts'
        [[ $1 != gcs ]] || only_s3+=' or keeps_its_objects or overtaken_in_flight'
        chosen="(s3 or requests or (test_clouds and $1)) and not ($only_s3)"
        tests+=(fault_sweeps.py clouds.py)
    elif [[ $1 == sftp ]]; then
        chosen='(s3 or requests or test_sftp) and not wrong_certificate'
        tests=("${ON_SFTP[@]}")
    fi
    S3_SERVER=$1 ONLY_POSTGRES=18 "$PYTHON" -m pytest -q -n 2 -k "$chosen" tests/matrix "${tests[@]/#/tests/system/test_}"
}

# A server that is missing must not pass for one that works.
export CI=true
failed=()
for row; do
    note "matrix: $row"
    if [[ $row == [0-9]* ]]; then on_version "$row"; else on_store "$row"; fi || failed+=("$row")
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
