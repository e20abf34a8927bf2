# shellcheck shell=bash disable=SC2034
# The Debian and Ubuntu packages that each job needs.

BUILD_PACKAGES=(gcc libc6-dev make ninja-build cmake pkg-config libcurl4-openssl-dev libssl-dev libpq-dev libzstd-dev
    libjansson-dev libxxhash-dev libexpat1-dev libsodium-dev liblz4-dev libbrotli-dev liblzma-dev
    zlib1g-dev libyaml-dev librnp-dev libcmocka-dev)
SERVER_PACKAGES=(postgresql)
TEST_PACKAGES=(python3-pytest python3-pytest-xdist python3-pytest-timeout python3-psycopg2 zstd lzop openssl time
    gnupg)
SSH_PACKAGES=(openssh-client libwrap0 libnss-wrapper)
SHELL_PACKAGES=(zsh fish man-db)
FAILOVER_PACKAGES=(patroni python3-etcd python3-yaml etcd-server repmgr pgbouncer)
DISK_PACKAGES=(e2fsprogs xfsprogs mount)
PACKAGING_PACKAGES=(dpkg-dev file)
PACKAGE_TEST_PACKAGES=(debootstrap git iproute2 python3-yaml podman buildah runc)
FUZZ_PACKAGES=(clang libclang-rt-dev)
LINT_PACKAGES=(clang-format clang-tidy shellcheck python3-flake8)

# Debian starts and enables these when it installs them. The tests run their own.
UNWANTED_SERVICES=(patroni etcd repmgrd pgbouncer)

service_exists() {
    [[ -e /etc/init.d/$1 ]] || systemctl cat "$1.service" &>/dev/null
}

# retire_service NAME [sudo]: stops it, and keeps it from starting at boot.
retire_service() {
    local name=$1 as_root=("${@:2}")
    if [[ -d /run/systemd/system ]]; then
        "${as_root[@]}" systemctl --quiet disable --now "$name.service"
    else
        # Patroni's script fails if there is nothing to stop.
        "${as_root[@]}" invoke-rc.d --quiet "$name" stop >/dev/null || true
        "${as_root[@]}" update-rc.d "$name" disable
    fi
}

# Leaves apt, and so sudo, alone unless one of the named packages is missing.
install_packages() {
    if ! have dpkg-query; then
        note "this is not Debian or Ubuntu; assuming that you have the equivalents of: $*"
        return
    fi
    local package missing=() as_root=()
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    note "installing ${missing[*]}"
    if ((EUID != 0)); then
        have sudo || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    # A service that was here before is somebody's own.
    local service absent=() status=0
    for service in "${UNWANTED_SERVICES[@]}"; do
        service_exists "$service" || absent+=("$service")
    done
    "${as_root[@]}" "${apt[@]}" update || note "apt-get update failed; trying the package lists at hand"
    "${as_root[@]}" "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null || status=$?
    for service in "${absent[@]}"; do
        ! service_exists "$service" || retire_service "$service" "${as_root[@]}" ||
            die "could not stop and disable the service $service, which came with these packages"
    done
    return "$status"
}
