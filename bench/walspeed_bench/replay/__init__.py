"""`walspeed-bench replay`: crash recovery, archive recovery and standbys."""
