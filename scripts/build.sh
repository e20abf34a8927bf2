# shellcheck shell=bash
# Compiling into $BUILD_DIR.

# Arguments go to cmake, whose cache remembers them for later builds in the same directory.
build() {
    install_packages "${BUILD_PACKAGES[@]}"
    # With GCC's shared runtimes, UBSan ignores log_path, and reports from a detached process are lost.
    if [[ $* == *-DSANITIZE=[a-z]* && $("${CC:-cc}" --version) != *clang* ]]; then
        set -- "-DCMAKE_EXE_LINKER_FLAGS=-static-libasan -static-libubsan" "$@"
    fi
    # This counts only for a new directory.
    ! have ninja || export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
    cmake -S . -B "$BUILD_DIR" "$@" >/dev/null
    cmake --build "$BUILD_DIR" --parallel "$(nproc)"
}

# Ninja prints the compiler's errors among its progress.
build_quietly() {
    build "$@" | sed -E '/^(\[ *[0-9]+(\/[0-9]+|%)\] |ninja: no work)/d'
}

build_unless_given() {
    [[ -n ${WAL_C:-} ]] || build "$@"
}

# The commit that was released as 0.1.
EARLIER_COMMIT=dc99946

# Exports EARLIER_WAL_C, built once from git's history. A value that is already set is kept.
find_earlier_release() {
    [[ ! -v EARLIER_WAL_C ]] || return 0
    local binary=$DEV_CACHE/wal-c-$EARLIER_COMMIT/wal-c
    if [[ ! -x $binary ]]; then
        if ! git cat-file -e "$EARLIER_COMMIT^{commit}" 2>/dev/null; then
            note "LEFT OUT: the hooks of wal-c 0.1, whose commit git does not have here; EARLIER_WAL_C can name a binary"
            return 0
        fi
        note "building wal-c 0.1 into ${binary%/*}"
        install_packages "${BUILD_PACKAGES[@]}"
        (
            umask 022
            mkdir -p "${binary%/*}"
            tree=$(mktemp -d "${binary%/*}/source.XXXXXX")
            trap 'rm -rf "$tree"' EXIT
            git archive "$EARLIER_COMMIT" | tar -x -C "$tree"
            cmake -S "$tree" -B "$tree/build" >/dev/null
            cmake --build "$tree/build" --target wal-c --parallel "$(nproc)" >/dev/null
            mv "$tree/build/wal-c" "$binary"
        )
    fi
    export EARLIER_WAL_C=$binary
}
