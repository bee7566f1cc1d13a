# shellcheck shell=sh
# Stock cannot start behind a fence, and only walspeed's programs can lift one.
# Copied into the packages' scripts.

# Fails if any of these data directories has an undrained ring or a tail.
require_unfenced() {
	for data; do
		if [ -e "$data/pg_replslot/WAL-RING-NOT-DRAINED" ]; then
			echo "walspeed: the ring of $data holds commits that stock PostgreSQL cannot read" >&2
			echo "walspeed: nothing was changed; run this, and remove the package again:" >&2
			quoted=$(printf '%s\n' "$data" | sed "s/'/'\\\\''/g")
			echo "  sudo -u $(stat -Lc %U "$data") pg_walspeed drain -D '$quoted'" >&2
			return 1
		elif [ -e "$data/pg_replslot/WAL-TAIL-NOT-SETTLED" ]; then
			echo "walspeed: the standby in $data holds a tail of unconfirmed WAL, which may have acknowledged commits" >&2
			echo "walspeed: nothing was changed; start it, let it reconnect or promote it, stop it, and remove the package again" >&2
			return 1
		fi
	done
}
