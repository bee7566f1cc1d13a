"""Side-by-side benchmarks of walspeed and stock PostgreSQL."""
