#!/usr/bin/env bash
# The system tests that keep most threads busy. A report from any process fails its test.
set -euo pipefail
source scripts/common.sh

TESTS=(
    # The engine
    backup.py::test_a_node_lost_right_after_its_backup_comes_back
    backup.py::test_ctrl_c_leaves_nothing_behind
    backup.py::test_a_lost_session_ends_the_backup_before_the_copying_does
    backup.py::test_little_memory_and_few_open_files_suffice
    backup_layouts.py::test_more_files_than_one_part_holds
    backup_pages.py
    backup_remote.py
    backup_with_wal.py::test_a_server_that_does_not_archive
    chains.py
    cli.py::test_long_jobs_draw_a_bar_on_a_terminal_only
    clone.py
    clone_faults.py
    copy.py::test_the_copy_alone_restores_chains_and_branches
    encryption.py
    events.py::test_every_kind_is_listed_by_name_and_can_be_undone
    foreign.py::test_every_link_restores_and_the_cluster_goes_on
    incremental.py::test_each_mode_stores_little_and_says_what_it_did
    lost_node.py::test_a_node_is_lost_and_rebuilt_twice
    restore.py::test_an_ended_restore_cannot_start_and_can_be_rerun
    restore.py::test_a_full_disk_stops_the_restore
    restore_delta.py
    verify.py
    # The filler
    instant_ending.py
    instant_faults.py
    instant_property.py
    instant_roles.py
    # Transfers
    s3_credentials.py::test_backup_and_restore_outlive_their_keys
    s3_uploads.py
    wal_sizes.py::test_a_large_segment_travels_in_parts_and_ranges
    # The worker, the daemon and the receiver
    worker.py
    daemon.py
    monitoring.py
    receive.py
    receive_loss.py
)

# What .ci/run has time for.
QUICK_TESTS=(
    # The engine
    'backup.py::test_little_memory_and_few_open_files_suffice[s3]'
    'backup.py::test_ctrl_c_leaves_nothing_behind[s3]'
    'chains.py::test_merging_gives_an_equal_full_that_is_preferred[directory]'
    'clone.py::test_delta_moves_only_what_differs[pg18]'
    'verify.py::test_damaged_wal'
    # The filler
    'instant_property.py::test_random_work_during_a_slow_fill[0-pg18-s3]'
    # The worker and the daemon
    'worker.py::test_a_failure_in_the_middle_is_reported_for_that_segment_and_then_retried[s3]'
    'worker.py::test_each_segment_is_downloaded_once_and_before_it_is_asked_for[s3]'
    'worker.py::test_fetches_at_once_and_backward_get_their_own_segments'
    'daemon.py::test_a_server_archives_and_recovers_through_it'
    # The receiver
    'receive.py::test_whole_segments_replace_their_tails_and_agree_with_wal_push'
    'receive_loss.py::test_a_slow_upload_is_hedged_and_never_overtaken[s3]'
    'monitoring.py::test_the_receiver_shows_a_failing_store_and_a_lost_server[s3]'
)

if [[ ${1:-} == --quick ]]; then
    TESTS=("${QUICK_TESTS[@]}")
    set -- -n 3 "${@:2}"
fi
ONLY_POSTGRES=18 exec "$PYTHON" -m pytest -q -n 2 "${TESTS[@]/#/tests/system/test_}" "$@"
