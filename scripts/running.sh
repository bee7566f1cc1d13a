# shellcheck shell=sh
# A running server loads each library when it first needs it, so it would mix a new build's
# libraries with its own program. Sourced by scripts/build, and copied into the packages' scripts.

# Fails if a server runs the program $1. The message ends with $2.
require_stopped() {
	for process in /proc/[0-9]*; do
		# In a container, root often lacks CAP_SYS_PTRACE, and only its owner can see what a process runs.
		as_owner=
		if [ ! -e "$process/exe" ] && grep -qsx postgres "$process/comm" && [ "$(id -u)" = 0 ]; then
			as_owner=$(stat -c 'setpriv --reuid=%u --regid=%g --clear-groups' "$process" 2>/dev/null) || continue
		fi
		$as_owner test "$process/exe" -ef "$1" || continue
		echo "walspeed: $1 is serving the data directory $($as_owner readlink "$process/cwd")" >&2
		echo "walspeed: nothing was changed; stop that server, and $2" >&2
		return 1
	done
}
