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

# Prints walspeed's own version, such as 0.2.0.
walspeed_version() { sed -nE 's/^#define WALSPEED_VERSION "(.*)"$/\1/p' "$root/src/version.h"; }

# The release that the patches are written for, as sha256sum would list its archive.
major=18
pin=$root/patches/postgresql.sha256
pinned_release() { sed -E 's/.*postgresql-(.*)\.tar\.bz2$/\1/' "$pin"; }
is_pinned_archive() { [[ $(sha256sum <"$1") == "$(cut -d ' ' -f 1 "$pin") "* ]]; }

# Succeeds if the release $1 is earlier than $2.
is_earlier() { ! printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet; }

# Prints the release, such as 18.6, that the archive $1 is named for inside. Nothing if none.
archive_release() {
	{ tar --list --force-local --file "$1" 2>/dev/null || true; } |
		sed -nE 's|^postgresql-([0-9][0-9a-z.]*)/.*|\1|p; q'
}

# Prints the release of the source tree $1.
source_release() { sed -nE "s/^  version: '(.*)',$/\1/p" "$1/meson.build"; }

# Prints the release of the archive $1, which must be of our major version.
require_archive() {
	local release
	[[ -f $1 ]] || die "there is no file \"$1\"; name PostgreSQL $major's release archive"
	release=$(archive_release "$1")
	[[ $release =~ ^$major\.[0-9]+$ ]] ||
		die "\"$1\" is not a release archive of PostgreSQL $major${release:+: it holds $release}"
	echo "$release"
}

# Unpacks the archive $1 into the directory $2.
unpack_postgres() {
	mkdir -p "$2"
	tar --extract --force-local --file "$1" --directory "$2" --strip-components=1 --no-same-owner ||
		die "could not unpack \"$1\""
}

# What the packages and the image are made from.
# shellcheck disable=SC2034
package_inputs=(CHANGELOG.md LICENSE Makefile README.md docs examples packaging patches scripts src)
