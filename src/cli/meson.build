pg_walspeed_sources = files(
  'pg_walspeed.c',
  'probe/advice_policy.c',
  'probe/json.c',
  'probe/measure.c',
  'probe/probe.c',
  'probe/scratch.c',
  'probe/storage.c',
  'probe/text.c',
  'ring_commands.c',
  'wal_commands.c',
  'wal_end.c',
)

bin_targets += executable('pg_walspeed',
  pg_walspeed_sources + walspeed_common_sources + xlogreader_sources,
  c_args: ['-DFRONTEND'],
  dependencies: [frontend_code, thread_dep],
  kwargs: default_bin_args,
)
