# One member of a Patroni cluster with a synchronous standby. On its own this file gives the disk
# engine. Patroni merges the files of a directory in order of name, so for another engine put
# ring.yml or mapped.yml beside it, and run: patroni DIRECTORY
#
# Change the name, the addresses and the paths on each member. The passwords come from
# PATRONI_SUPERUSER_PASSWORD, PATRONI_REPLICATION_PASSWORD and PATRONI_REWIND_PASSWORD.
scope: walspeed
name: member1

restapi:
  listen: 192.0.2.11:8008
  connect_address: 192.0.2.11:8008

etcd3:
  hosts: [192.0.2.1:2379, 192.0.2.2:2379, 192.0.2.3:2379]

bootstrap:
  # Read once, when the cluster is created. Later, use: patronictl edit-config
  dcs:
    ttl: 30
    loop_wait: 10
    retry_timeout: 10
    synchronous_mode: true
    # With no standby, commits wait instead of relying on one machine.
    synchronous_mode_strict: true
    # A synchronous standby has every acknowledged commit, however far it lags. At the default
    # of 1 MB, a leader that dies in a bulk load may get no successor.
    maximum_lag_on_failover: 1099511627776
    postgresql:
      use_pg_rewind: true
      use_slots: true

postgresql:
  listen: 192.0.2.11:5432
  connect_address: 192.0.2.11:5432
  bin_dir: /usr/lib/walspeed/18/bin
  data_dir: /var/lib/postgresql/walspeed
  pgpass: /var/lib/postgresql/patroni.pgpass
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
    rewind: {username: rewinder}
  pg_hba:
    - local all all peer
    - host all all samenet scram-sha-256
    - host replication replicator samenet scram-sha-256
  parameters:
    unix_socket_directories: /var/run/postgresql
