"""`walspeed-bench study`: every comparison on the user's own storage, as a report with plots."""
