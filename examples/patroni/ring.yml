# The ring engine, for a member with persistent memory or a fast disk. Goes beside cluster.yml.
postgresql:
  parameters:
    # Leave room for a second ring: a member that is reinitialized keeps its old one.
    walspeed.ring_directory: /mnt/fast/rings
