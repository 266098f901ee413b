# Put POSTGRES_PASSWORD in a file named .env, then: docker compose up --build --detach
name: memkernel

services:
  memkernel:
    build: .
    init: true
    restart: unless-stopped
    ports:
      - 127.0.0.1:8700:8700
    environment:
      MEMKERNEL_DATABASE_URL: postgresql://memkernel@postgres/memkernel
      MEMKERNEL_CHROMA_URL: http://chroma:8000
      # Apart from the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - home:/data
    depends_on:
      postgres:
        condition: service_healthy
      chroma:
        condition: service_started

  postgres:
    image: postgres:15
    restart: unless-stopped
    command: postgres -c shared_buffers=1GB
    shm_size: 256mb
    environment:
      POSTGRES_USER: memkernel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed while a first start is still creating the database.
      test: pg_isready --host 127.0.0.1 --username memkernel
      interval: 5s
      retries: 12

  chroma:
    image: chromadb/chroma:1.5.9
    restart: unless-stopped
    volumes:
      - chroma:/data

volumes:
  home:
  postgres:
  chroma:
