#!/usr/bin/env bash
# fuzz.sh FUZZER LIMIT [TARGET...]: runs each target under that libFuzzer limit, on every core.
set -euo pipefail

fuzzer=$1 limit=$2
shift 2
targets=()
(($#)) || mapfile -t targets < <("$fuzzer")
corpora=$(dirname "$fuzzer")/corpus
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fuzz_one() {
    mkdir -p "$corpora/$1" "$scratch/$1"
    FUZZ_TARGET=$1 FUZZ_SEEDS=$corpora/$1 FUZZ_SCRATCH=$scratch/$1 "$fuzzer" -seed=1 "$limit" -timeout=20 \
        -max_len=20000 "-artifact_prefix=$corpora/$1-" "$corpora/$1" 2>"$scratch/$1.log" || {
        tail -n 40 "$scratch/$1.log"
        echo "$1: FAILED"
        return 1
    }
    echo "$1: $(tail -n 1 "$scratch/$1.log")"
}

export -f fuzz_one
export fuzzer limit corpora scratch
printf '%s\n' "${targets[@]}" "$@" | xargs -I{} -P "$(nproc)" bash -c 'fuzz_one {}'
