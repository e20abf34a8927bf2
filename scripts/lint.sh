#!/usr/bin/env bash
# Runs every static check, even after one has failed. --fix reformats the C files first.
# --quick has the analyser give up sooner on a function with very many paths.
set -euo pipefail
source scripts/common.sh

PRODUCT=(base fillmap storage postgres archive wal backup recovery upkeep cmd client preload)
mapfile -t c_files < <(find "${PRODUCT[@]}" tests -name '*.[ch]')

budget=()
[[ ${1:-} != --quick ]] || budget=(--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=40000})

tidy() {
    cmake -S . -B build-lint >/dev/null &&
        find "${PRODUCT[@]}" -name '*.c' -print0 |
        xargs -0 -n 4 -P "$(nproc)" clang-tidy -p build-lint --quiet "${budget[@]}" 2>&1 |
            sed -E '/^[0-9]+ warnings? generated\.$/d'
}

failed=()
check() {
    note "$1"
    "${@:2}" || failed+=("$1")
}

[[ ${1:-} != --fix ]] || clang-format -i "${c_files[@]}"
check clang-format clang-format --dry-run --Werror "${c_files[@]}"
check shellcheck shellcheck --external-sources dev .ci/run scripts/*.sh docker/*.sh tests/*/*.sh
check flake8 "$PYTHON" -m flake8
check clang-tidy tidy
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
