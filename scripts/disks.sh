# shellcheck shell=bash
# File systems for the tests that cut the power. Only their keeper runs as root.

can_mount_images() {
    [[ -e /dev/loop-control ]] && { ((EUID != 0)) || losetup --find &>/dev/null; }
}

# Runs a command as run_unprivileged does, with DISK_KEEPER naming the socket of tests/support/disk_keeper.py.
run_with_disks() {
    local as_root=() user=$EUID folder input keeper status=0
    install_packages "${DISK_PACKAGES[@]}"
    can_mount_images || die "power cuts need loop devices, which this machine does not offer"
    if ((EUID == 0)); then user=$(id -u nobody); else as_root=(sudo); fi
    folder=$("${as_root[@]}" mktemp -d /tmp/wal-c-disks.XXXXXX)
    "${as_root[@]}" chmod 711 "$folder"
    exec {input}> >(exec "${as_root[@]}" "$PYTHON" -B tests/support/disk_keeper.py "$folder" "$user")
    keeper=$!
    until [[ -S $folder/socket ]]; do
        [[ -d /proc/$keeper ]] || die "the keeper of the disks did not start"
        sleep 0.05
    done
    # The tests' mutants of wal-c are linked with this.
    WAL_C_OBJECTS=$folder/libwalc.a
    "${as_root[@]}" install -m 644 "$(dirname "${WAL_C:-$BUILD_DIR/wal-c}")/libwalc.a" "$WAL_C_OBJECTS"
    (DISK_KEEPER=$folder/socket WAL_C_OBJECTS=$WAL_C_OBJECTS run_unprivileged "$@") {input}>&- || status=$?
    exec {input}>&-
    wait "$keeper"
    "${as_root[@]}" rm "$WAL_C_OBJECTS"
    "${as_root[@]}" rmdir "$folder"
    return "$status"
}
