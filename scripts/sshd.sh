# shellcheck shell=bash
# An OpenSSH server for the tests.

# Exports SSHD_BINARY. The package is only unpacked, since installing it would open the machine to logins.
find_sshd() {
    local root=$DEV_CACHE/openssh
    install_packages "${SSH_PACKAGES[@]}"
    [[ -n ${SSHD_BINARY:-} ]] || SSHD_BINARY=$(PATH=$PATH:/usr/sbin type -P sshd) || true
    if [[ -z $SSHD_BINARY ]] && have apt-get; then
        SSHD_BINARY=$root/usr/sbin/sshd
        if [[ ! -x $SSHD_BINARY ]]; then
            note "unpacking openssh-server into $root"
            mkdir -p "$root"
            (cd "$root" && apt-get -qq -o APT::Sandbox::User=root download openssh-server && dpkg-deb -x ./*.deb .)
        fi
    fi
    export SSHD_BINARY
}
