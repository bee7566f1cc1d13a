# A node of the TAP framework, which turns fsync off, gets it back and runs the engine.
use strict;
use warnings FATAL => 'all';
use PostgreSQL::Test::Cluster;
use Test::More;

my $node = PostgreSQL::Test::Cluster->new('node');
$node->init;
$node->start;
is($node->safe_psql('postgres', 'SHOW fsync'), 'on', 'fsync');
is( $node->safe_psql(
		'postgres',
		'CREATE EXTENSION walspeed; SELECT engine FROM pg_stat_walspeed'),
	'disk',
	'engine');
$node->stop;

done_testing();
