# Put HPO_TOKEN and POSTGRES_PASSWORD in a file named .env, then: docker compose up --build --detach
services:
  hpo:
    build:
      context: .
      args:
        DEVICE: ${DEVICE:-cpu}
    init: true
    restart: unless-stopped
    stop_grace_period: 20s
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      HPO_DB: postgresql://hpo@postgres/hpo
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
      HPO_TOKEN: ${HPO_TOKEN:?set HPO_TOKEN in .env}
      HPO_READ_TOKEN: ${HPO_READ_TOKEN:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - home:/data

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: hpo
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    healthcheck:
      # Over TCP: during its first start, the server answers on its socket before it is ready.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, hpo]
      interval: 3s
      retries: 20
    volumes:
      - postgres:/var/lib/postgresql/data

volumes:
  home:
  postgres:
