# A walspeed server. First run "make image BASE=postgres:18 IMAGE=walspeed:18"; see docs/containers.md.
services:
  db:
    image: walspeed:18
    # The image exists only where you have built or pushed it.
    pull_policy: never
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set the password of the superuser}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - data:/var/lib/postgresql
    shm_size: 256mb
    # The default of ten seconds would often end a clean stop with a kill.
    stop_grace_period: 5m
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 10s

volumes:
  data:
