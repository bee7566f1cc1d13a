# The mapped engine, for a member with pg_wal on persistent memory. Goes beside cluster.yml.
#
# Patroni deletes and recreates the WAL directory, so it must be below the mount point, in a
# directory that the server's user may write to.
bootstrap:
  initdb:
    - waldir: /mnt/pmem/wal

postgresql:
  # Without this, a new or reinitialized member has pg_wal in its data directory.
  basebackup:
    - waldir: /mnt/pmem/wal
  parameters:
    walspeed.engine: mapped
