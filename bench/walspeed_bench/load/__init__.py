"""`walspeed-bench load`: bulk loads that skip WAL."""
