
# Append this to a policy. Replicas share their rates through Redis and their log through PostgreSQL, and nothing else.
upstreams:
  main: {url: "${UPSTREAM_URL}", api_key: "${UPSTREAM_API_KEY}"}

limits:
  redis: "${REDIS_URL}"
  requests_per_minute: 6000

log:
  url: "${DATABASE_URL}"
