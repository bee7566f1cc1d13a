# shellcheck shell=sh
# A running server loads each library when it first needs it, so it would mix a new build's
# libraries with its own program. Sourced by scripts/build, and copied into the packages' scripts.

# Fails if a server runs the program $1. The message ends with $2.
require_stopped() {
	for process in /proc/[0-9]*; do
		# shellcheck disable=SC3013 # dash has -ef
		[ "$process/exe" -ef "$1" ] || continue
		echo "walspeed: $1 is serving the data directory $(readlink "$process/cwd")" >&2
		echo "walspeed: nothing was changed; stop that server, and $2" >&2
		return 1
	done
}
