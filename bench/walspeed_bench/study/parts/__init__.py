"""The parts of the study. Each measures one thing, and says how to plot it."""

from . import break_even, cpu, curves, lag, preparing, restart, rows, sync, timeline

# In the order that they run. Those over time come last, since they may take hours.
PARTS = tuple(
    module.PART
    for module in (curves, cpu, rows, preparing, sync, break_even, restart, timeline, lag)
)
