contrib_targets += shared_module('walspeed',
  files('advice.c', 'diagnosis_policy.c', 'in_force.c', 'views.c'),
  kwargs: contrib_mod_args,
)

install_data(
  'walspeed.control',
  'walspeed--1.0.sql',
  'walspeed--1.0--1.1.sql',
  kwargs: contrib_data_args,
)
