# shellcheck shell=bash
# The series as a git repository with one commit a patch, after the tag "upstream". Sourced.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
shopt -s nullglob

work=$build/patchwork
notes=$work/.git/walspeed

# The user's own settings could change how a patch is merged or written.
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_EDITOR=true
in_work() { git -C "$work" "$@"; }

series_checksum() { cat "$pin" "$root"/patches/*.patch | sha256sum; }
is_midway() { [[ -e $work/.git/rebase-apply || -e $work/.git/rebase-merge ]]; }
is_moving() { [[ -e $notes/archive ]]; }

require_closed() {
	! is_moving ||
		die "the patches are being moved in $work; resume with \"make patches-rebase\", or delete it"
	[[ ! -e $work ]] || die "the patches are open in $work; run \"make patches-save\", or delete it"
}

# Creates the repository with the archive $1 as "upstream".
open_upstream() {
	unpack_postgres "$1" "$work"
	in_work init --quiet --initial-branch=walspeed
	in_work config user.name walspeed
	in_work config user.email walspeed@example.invalid
	in_work config gc.auto 0
	mkdir "$notes"
	series_checksum >"$notes/opened"
	commit_upstream
}

commit_upstream() {
	in_work add --all --force
	in_work commit --quiet --message "PostgreSQL $(source_release "$work")"
	in_work tag --force upstream >/dev/null
}

apply_series() { in_work -c advice.mergeConflict=false am --quiet "$root"/patches/*.patch >&2; }

# Writes the commits to $notes/series, if they are fit to replace patches/.
export_series() {
	! is_midway || die "$work is in the middle of \"git am\" or a rebase; finish that first"
	[[ -z $(in_work status --porcelain) ]] || die "$work has uncommitted changes; commit them first"
	[[ $(<"$notes/opened") == "$(series_checksum)" ]] ||
		die "patches/ has changed since $work was made, and saving would undo that;" \
			"restore patches/, or move $work away and start again"
	[[ $(in_work rev-list upstream..) ]] || die "$work has no patches; delete it to start again"

	# Without hashes or numbering, an untouched patch is saved byte for byte as it was.
	rm -rf "$notes/series"
	in_work format-patch --quiet --zero-commit --no-signature --no-numbered --no-stat \
		--output-directory "$notes/series" upstream
	sed -i '/^index [0-9a-f]*\.\./d' "$notes"/series/*.patch
	! grep -lE '^\+(<<<<<<<|>>>>>>>) ' "$notes"/series/*.patch | sed 's|.*/|    |' >&2 ||
		die "those patches have conflict markers; correct their commits in $work"
}

replace_series() {
	rm -f "$root"/patches/*.patch
	cp "$notes"/series/*.patch "$root/patches/"
}
