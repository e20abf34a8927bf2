# shellcheck shell=bash disable=SC2034
# The Debian and Ubuntu packages that each job needs.

BUILD_PACKAGES=(gcc libc6-dev make cmake pkg-config libcurl4-openssl-dev libssl-dev libpq-dev libzstd-dev
    libjansson-dev libxxhash-dev libexpat1-dev libyaml-dev libcmocka-dev)
SERVER_PACKAGES=(postgresql)
TEST_PACKAGES=(python3-pytest python3-pytest-xdist python3-pytest-timeout python3-psycopg2 zstd openssl)
LINT_PACKAGES=(clang-format clang-tidy shellcheck python3-flake8)

# Leaves apt, and so sudo, alone unless one of the named packages is missing.
install_packages() {
    if ! have dpkg-query; then
        note "this is not Debian or Ubuntu; assuming that you have the equivalents of: $*"
        return
    fi
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    note "installing ${missing[*]}"
    if ((EUID != 0)); then
        have sudo || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    "${apt[@]}" update || note "apt-get update failed; trying the package lists at hand"
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}
