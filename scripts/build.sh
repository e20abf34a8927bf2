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
