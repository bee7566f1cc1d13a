# shellcheck shell=bash
# Paths and helpers for the other scripts. Sourced, not run.
set -euo pipefail
shopt -s inherit_errexit

# When root builds, the server runs as "nobody", who must be able to read the result.
umask 022

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

say() { echo "walspeed: $*" >&2; }
die() { say "$@"; exit 1; }

default_build_dir() {
	if ((EUID == 0)) && ! setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups \
		test -r "$root/scripts/common.sh"; then
		echo "/var/cache/walspeed/$(sha256sum <<<"$root" | head -c 12)"
	else
		echo "$root/build"
	fi
}

build=$(realpath --canonicalize-missing "${WALSPEED_BUILD_DIR:-$(default_build_dir)}")
export WALSPEED_BUILD_DIR=$build
mkdir -p "$build"

# Runs a command with its output in a log, whose end is shown if it fails.
logged() {
	local log=$1
	shift
	"$@" >"$log" 2>&1 || {
		tail -n 40 "$log" >&2
		die "$1 failed; its whole output is in $log"
	}
}

# Unpacks PostgreSQL into the new directory $1.
unpack_postgres() {
	local archive
	archive=$("$root/scripts/fetch-postgres")
	mkdir -p "$1"
	tar --extract --file "$archive" --directory "$1" --strip-components=1 --no-same-owner
}
