# The same on every database machine. Names, addresses and passwords come from the environment; see
# docs/high-availability.md.
scope: seckill

# Patroni reads this part once, when it creates the cluster. Change it later with `patronictl edit-config`.
bootstrap:
  dcs:
    # Every commit waits for one standby, and only that standby can be promoted.
    synchronous_mode: true
    # Without this, a primary that has lost its standbys commits alone, and a failover then loses orders.
    synchronous_mode_strict: true
    # A leader that is silent for `ttl` seconds is replaced. 20 is the least that Patroni allows.
    ttl: 20
    loop_wait: 2
    retry_timeout: 9
    # A leader whose PostgreSQL has crashed hands over at once. By default it would try to restart it for 300 s.
    primary_start_timeout: 0
    # If etcd fails, the leader goes on for as long as it reaches all the other members.
    failsafe_mode: true
    postgresql:
      use_pg_rewind: true
      parameters:
        max_connections: 300
        # After this, the other standby takes the place of a silent one.
        wal_sender_timeout: 10s
        wal_receiver_timeout: 10s
      pg_hba:
        - host all all samenet scram-sha-256
        - host replication replicator samenet scram-sha-256
  initdb:
    - encoding: UTF8
    - data-checksums

# A Patroni that dies or hangs cannot stop its PostgreSQL. The kernel then resets the leader's machine, 5 s before
# another may be promoted. A machine with no usable /dev/watchdog does not become the leader.
watchdog:
  mode: required

postgresql:
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
  parameters:
    unix_socket_directories: ""
