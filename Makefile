# The work is done by scripts/; README.md describes these targets.
#
# PREFIX              where install and install-stock put PostgreSQL
# PG_TARBALL          a PostgreSQL 18 release archive to use instead of downloading one
# PG_RELEASE          a later release to download than the pinned one, such as 18.7
# MESON_OPTIONS       more options for PostgreSQL's build, such as -Dllvm=disabled
# BASE, IMAGE         what image builds on, and what it names the result; see docs/containers.md
# IMAGE_BUILDER       the command that builds it, such as "docker build"
# TO, FROM            the releases for patches-rebase; see docs/internals/patches.md
# WALSPEED_BUILD_DIR  where everything is built
# PYTEST_OPTIONS      more options for pytest, such as -k scrub
# PART, RESUME        which of test-long to run; see docs/internals/testing.md

# Values reach the scripts through the environment, so that they stay text.
export PREFIX PG_TARBALL PG_RELEASE MESON_OPTIONS BASE IMAGE IMAGE_BUILDER
export TO FROM PYTEST_OPTIONS PART RESUME

.NOTPARALLEL:
.PHONY: all stock release check-build sanitize-build demo install install-stock need-prefix deb \
	deb-dropin image \
	deps-build deps-full deps-dropin deps-deb deps-demo deps-bench deps-quick deps-test deps-lint \
	deps-long test test-unit test-quick test-long test-sanitized lint format patches-edit \
	patches-save patches-rebase clean

all: deps-bench stock release

deps-build deps-full deps-dropin deps-deb deps-demo deps-bench deps-quick deps-test deps-lint deps-long:
	@scripts/install-deps $(@:deps-%=%)

stock release: deps-build
	@scripts/build $@

check-build sanitize-build: deps-quick
	@scripts/build $(@:%-build=%)

demo: deps-demo stock release
	@bench/walspeed-bench demo

need-prefix:
	@test -n "$$PREFIX" || { echo "walspeed: say where: make $(MAKECMDGOALS) PREFIX=DIR" >&2; exit 2; }

install: need-prefix deps-full
	@scripts/build full "$$PREFIX"

install-stock: need-prefix deps-full
	@scripts/build full-stock "$$PREFIX"

deb: deps-deb
	@packaging/deb/build

deb-dropin: deps-dropin
	@packaging/deb/build dropin

image:
	@packaging/image/build

test-unit: check-build
	@scripts/test unit

test-quick: stock test-unit
	@scripts/test quick

test: deps-test stock release test-unit
	@scripts/test short

test-long: deps-long stock release sanitize-build test-unit
	@scripts/test long
	@scripts/test sanitized

test-sanitized: stock release sanitize-build
	@scripts/test sanitized

lint: deps-lint check-build
	@scripts/lint

format: deps-lint check-build
	@scripts/lint --fix

patches-edit patches-save: deps-build
	@scripts/patches $(@:patches-%=%)

patches-rebase: deps-build
	@scripts/rebase-patches "$$TO" "$$FROM"

# Keeps the archive, the Python packages, the guest and any patches that are open for editing.
clean:
	@cd "$$(scripts/build-dir)" && rm -rf stock walspeed dropin install deb unit test-logs test-long
