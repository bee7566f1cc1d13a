# shellcheck shell=bash
# The features that Debian's PostgreSQL has and the builds for tests lack. Sourced, not run.

# The option of PostgreSQL's build, then the Debian packages that it needs.
declare -A feature_packages=(
	[gssapi]=libkrb5-dev [ldap]=libldap-dev [pam]=libpam0g-dev [systemd]=libsystemd-dev
	[libnuma]=libnuma-dev [nls]=gettext [dtrace]=systemtap-sdt-dev [system_tzdata]=tzdata
	[libcurl]=libcurl4-openssl-dev [libxslt]=libxslt1-dev [selinux]=libselinux1-dev
	[llvm]='llvm-dev clang g++' [plperl]=libperl-dev [plpython]=python3-dev [pltcl]=tcl-dev
)

# These are compiled into the server itself. The others only make libraries.
# shellcheck disable=SC2034
server_features=(dtrace gssapi ldap libnuma nls pam system_tzdata systemd)

# A command that succeeds where a package's content is present.
# shellcheck disable=SC2016
declare -A feature_probes=(
	[libkrb5-dev]='pkg-config krb5-gssapi' [libldap-dev]='test -f /usr/include/ldap.h'
	[libpam0g-dev]='test -f /usr/include/security/pam_appl.h'
	[libsystemd-dev]='pkg-config libsystemd' [libnuma-dev]='test -f /usr/include/numa.h'
	[gettext]='command -v msgfmt' [systemtap-sdt-dev]='command -v dtrace'
	[tzdata]='test -f /usr/share/zoneinfo/UTC' [libcurl4-openssl-dev]='pkg-config libcurl'
	[libxslt1-dev]='pkg-config libxslt' [libselinux1-dev]='pkg-config libselinux'
	[llvm-dev]=has_llvm [clang]='command -v clang' [g++]='command -v c++'
	[libperl-dev]=has_libperl [python3-dev]='pkg-config python3-embed' [tcl-dev]='pkg-config tcl'
)
has_llvm() { test -f "$(llvm-config --includedir)/llvm-c/Core.h"; }
has_libperl() {
	local linking
	read -ra linking < <(perl -MExtUtils::Embed -e ldopts) && cc -shared -xc /dev/null -o /dev/null "${linking[@]}"
}

# Prints every feature about which MESON_OPTIONS says nothing, in a fixed order.
undecided_features() {
	local feature
	for feature in "${!feature_packages[@]}"; do
		[[ " ${MESON_OPTIONS:-}" == *" -D$feature="* ]] || echo "$feature"
	done | LC_ALL=C sort
}

# Prints the packages that the features in the arguments need, and that are not installed.
missing_for_features() {
	local feature package
	for feature; do
		for package in ${feature_packages[$feature]}; do
			${feature_probes[$package]} &>/dev/null || echo "$package"
		done
	done
}

# Prints the option that turns the feature $1 on.
feature_option() {
	if [[ $1 == system_tzdata ]]; then
		echo -Dsystem_tzdata=/usr/share/zoneinfo
	else
		echo "-D$1=enabled"
	fi
}
