"""What the benchmarks and the tests both need: builds, clusters and the simulated disk."""
