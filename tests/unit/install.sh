#!/usr/bin/env bash
# Installs the build in $1 into a scratch prefix, and checks that what arrives belongs together.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
(umask 022 && cmake --install "$1" --prefix "$scratch/installed" >/dev/null)
mv "$scratch/installed" "$scratch/moved"
cd "$scratch/moved"

bin/wal-c --version
bin/wal-c-client --version
test -f lib/wal-c/wal-c-fill.so
# The server's user is not the one who installs.
[[ -z $(find bin share lib ! -perm -o=r) ]]

bin/wal-c manual man "$scratch/man"
diff -r --exclude=wal-c-client.1 "$scratch/man" share/man
while read -r option; do
    sed 's/\\-/-/g' share/man/man1/wal-c-client.1 | grep -F -- "\\fB$option "
done < <(bin/wal-c-client --help | grep -oE '^  -[a-z-]+')

bin/wal-c completion bash | cmp - share/bash-completion/completions/wal-c
bin/wal-c completion zsh | cmp - share/zsh/site-functions/_wal-c
bin/wal-c completion fish | cmp - share/fish/vendor_completions.d/wal-c.fish

for unit in lib/systemd/system/wal-c-{daemon,receive,backup,expire,verify,drill}.service; do
    read -ra words < <(sed -n 's/^ExecStart=wal-c \(.*\) \$[A-Z]*_OPTIONS$/\1/p' "$unit")
    bin/wal-c "${words[@]}" --help >/dev/null
    test -f "share/man/man1/$(sed -n 's/^Documentation=man:\(.*\)(1)$/\1/p' "$unit").1"
done
ls lib/systemd/system/wal-c-{backup,expire,verify,drill}.timer share/doc/wal-c/docs/runbooks/lost-node.md
