# Sourced by the other scripts. Moves to the top of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export RAILCHECK_TEST_CACHE=${RAILCHECK_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/railcheck}
export RAILCHECK_TEST_BINARY=${RAILCHECK_TEST_BINARY:-${CARGO_TARGET_DIR:-$PWD/target}/debug/railcheck}
venv=$RAILCHECK_TEST_CACHE/venv

fail() {
    echo "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo --preserve-env env "PATH=$PATH:/usr/sbin" "HOME=$HOME" "$@"; fi
}
