"""`walspeed-bench commit`: throughput and latency of commits under each engine."""
