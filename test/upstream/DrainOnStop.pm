# In the test files that DRAIN_ON_STOP names, runs "pg_walspeed drain" after each immediate
# stop. That is what an operator must do before copying or editing a crashed data directory.
package DrainOnStop;

use strict;
use warnings FATAL => 'all';
use File::Basename;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

if (grep { $_ eq basename($0) } split ' ', $ENV{DRAIN_ON_STOP})
{
	my $stop = \&PostgreSQL::Test::Cluster::stop;

	no warnings 'redefine';
	*PostgreSQL::Test::Cluster::stop = sub {
		my ($node, $mode) = @_;
		my $stopped = $stop->(@_);

		system_or_bail('pg_walspeed', 'drain', '-D', $node->data_dir)
		  if ($mode // '') eq 'immediate' && ${^GLOBAL_PHASE} eq 'RUN';
		return $stopped;
	};
}

1;
