# The gateway, with Redis for its rates and PostgreSQL for its log. docs/deployment.md says how to start it.
services:
  guard-proxy:
    build: ..
    image: guard-proxy:0.1.0
    command: [serve, --policy, /etc/guard-proxy/policy.yaml, --host, 0.0.0.0, --workers, "2", --grace, "60"]
    environment:
      GUARD_PROXY_KEY: ${GUARD_PROXY_KEY:?the key that clients must send}
      GUARD_PROXY_ADMIN_KEY: ${GUARD_PROXY_ADMIN_KEY:?the key to the console}
      GUARD_PROXY_REDACTION_KEY: ${GUARD_PROXY_REDACTION_KEY:?a long random text}
      UPSTREAM_URL: ${UPSTREAM_URL:-https://api.openai.com/v1}
      UPSTREAM_API_KEY: ${UPSTREAM_API_KEY:?the upstream's key}
      REDIS_URL: redis://redis
      DATABASE_URL: postgresql://guard@postgres/guard
      PGPASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      # The folder, since a mounted file goes stale when an editor replaces it.
      - ./policy:/etc/guard-proxy:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 70s
    restart: unless-stopped
    depends_on:
      redis: {condition: service_healthy}
      postgres: {condition: service_healthy}

  redis:
    image: redis:7-alpine
    command: [redis-server, --save, ""]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s, retries: 30}
    restart: unless-stopped

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: guard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    volumes: ["decisions:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, guard], interval: 2s, retries: 30}
    restart: unless-stopped

volumes:
  decisions: {}
