# shellcheck shell=bash
# Compiling into $BUILD_DIR.

# Arguments go to cmake, whose cache remembers them for later builds in the same directory.
build() {
    install_packages "${BUILD_PACKAGES[@]}"
    cmake -S . -B "$BUILD_DIR" --log-level=WARNING "$@" >/dev/null
    cmake --build "$BUILD_DIR" --parallel "$(nproc)"
}

build_unless_given() {
    [[ -n ${WAL_C:-} ]] || build "$@"
}
