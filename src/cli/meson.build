bin_targets += executable('pg_walspeed',
  files('pg_walspeed.c', 'ring_commands.c') + walspeed_common_sources,
  c_args: ['-DFRONTEND'],
  dependencies: [frontend_code],
  kwargs: default_bin_args,
)
