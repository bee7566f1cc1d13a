"""`walspeed-bench demo`: a first look at walspeed, for someone who has not read the manual."""
