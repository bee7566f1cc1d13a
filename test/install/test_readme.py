"""The README's first steps, by an ordinary user with sudo on a fresh Debian 12."""

import re
import textwrap

import pytest

from install import roots
from install.session import ROOT

pytestmark = pytest.mark.long

HOME = "/home/reader"
FEATURES = {
    "CREATE EXTENSION plperl; DO LANGUAGE plperl '1'; SELECT true",
    "CREATE EXTENSION plpython3u; DO LANGUAGE plpython3u 'pass'; SELECT true",
    "CREATE EXTENSION pltcl; CREATE FUNCTION yes() RETURNS bool LANGUAGE pltcl AS 'return t';"
    " SELECT yes()",
    "SET jit_above_cost = 0; SELECT pg_jit_available() AND sum(n) = 6 FROM generate_series(1, 3) n",
    "CREATE EXTENSION xml2; SELECT xslt_process('<a>b</a>', '<stylesheet version=\"1.0\""
    " xmlns=\"http://www.w3.org/1999/XSL/Transform\"/>') LIKE '%b%'",
    "SELECT current_setting('krb_server_keyfile') = format('FILE:%s/krb5.keytab', setting)"
    " FROM pg_config WHERE name = 'SYSCONFDIR'",
    "SELECT count(*) = 4 AND count(error) = 0 FROM pg_hba_file_rules WHERE user_name = '{other}'",
}
AUTHENTICATION = """
host all other all ldap ldapserver=localhost ldapprefix=cn
host all other all gss
host all other all pam
host all other all oauth issuer=https://localhost scope=all validator=none
"""


def test_the_demo_runs_and_an_installation_has_debians_features(work):
    system = roots.bootstrap("bookworm", "sudo", "make", "ca-certificates")
    # pip may reach its index through a proxy whose certificate this machine has been given.
    certificates = "/usr/local/share/ca-certificates"
    with roots.enter(system, work / "root", [(certificates, certificates)]) as root:

        def as_reader(script):
            user = ["runuser", "-u", "reader", "--", "env", "-C", f"{HOME}/checkout"]
            return [*user, "PATH=/usr/bin:/bin", "bash", "-ec", f"exec 2>&1; {script}"]

        root("update-ca-certificates")
        root("useradd", "--create-home", "reader")
        root.write("/etc/sudoers.d/reader", "reader ALL=(ALL) NOPASSWD: ALL\n")
        root.receive_checkout(f"{HOME}/checkout")
        root("chown", "-R", "reader:", HOME)

        assert re.search(r"were acknowledged, 0 lost", root.online(*as_reader("make demo")))
        said = root.online(*as_reader("make install PREFIX=~/walspeed"))
        assert "installed full" in said and "lacks" not in said
        root("rm", "-r", f"{HOME}/checkout/build")

        readme = (ROOT / "README.md").read_text("utf-8")
        [steps] = re.findall(r"^    export PATH=DIR.*?\n\n", readme, re.MULTILINE | re.DOTALL)
        said = root(*as_reader(textwrap.dedent(steps).replace("DIR", "~/walspeed")))
        assert re.search(r"^engine +\| disk$", said, re.MULTILINE)

        root("tee", "--append", f"{HOME}/pgdata/pg_hba.conf", stdin=None, input=AUTHENTICATION)
        psql = ["runuser", "-u", "reader", "--", f"{HOME}/walspeed/bin/psql", "postgres", "-Atqc"]
        root(*psql, "ALTER SYSTEM SET oauth_validator_libraries = 'none'")
        root(*psql, "SELECT pg_reload_conf()")
        assert {query for query in FEATURES if root(*psql, query) != "t"} == set()

        # The system's time zones are read as they change, and no copy is installed.
        root("cp", "/usr/share/zoneinfo/Asia/Tokyo", "/usr/share/zoneinfo/Asia/Newly")
        assert root(*psql, "SET timezone = 'Asia/Newly'; SELECT to_char(now(), 'OF')") == "+09"
        server = root("readelf", "--wide", "--all", f"{HOME}/walspeed/bin/postgres")
        for sign in ("libsystemd", "libnuma", "stapsdt", "NOW PIE", "__stack_chk_fail"):
            assert sign in server
        for file in ("lib/libpq-oauth-18.so", "share/locale/de/LC_MESSAGES/postgres-18.mo"):
            root("test", "-f", f"{HOME}/walspeed/{file}")
