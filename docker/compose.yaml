# MinIO, a primary that archives to it, and a replica that is built from the archive and follows it.
# It is for trying wal-c: the passwords are public, and the archive is on the same host as the database.
name: wal-c

x-archive: &archive
  WALC_ARCHIVE: s3://wal-c/example
  WALC_S3_ENDPOINT: http://minio:9000
  AWS_ACCESS_KEY_ID: example
  AWS_SECRET_ACCESS_KEY: example-secret
  AWS_EC2_METADATA_DISABLED: "true"
  # The images of PostgreSQL 18 and of earlier versions expect their volumes in different places.
  PGDATA: /data/postgres

x-server: &server
  build:
    context: ..
    dockerfile: docker/Dockerfile
  depends_on: [minio]
  restart: unless-stopped
  # A stopping primary archives its last segment.
  stop_grace_period: 2m

services:
  minio:
    image: ${MINIO_IMAGE:-minio/minio}
    # MinIO takes a folder that it finds at start-up for a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/wal-c && exec minio server --quiet /data"]
    environment:
      MINIO_ROOT_USER: example
      MINIO_ROOT_PASSWORD: example-secret
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["archive:/data"]

  primary:
    <<: *server
    command: [postgres, -c, archive_timeout=10]
    environment:
      <<: *archive
      POSTGRES_PASSWORD: example
      WALC_KEEP_FULL: "2"
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["primary:/data"]

  replica:
    <<: *server
    environment:
      <<: *archive
      RESTORE_OPTIONS: --standby
    ports: ["127.0.0.1:5433:5432"]
    volumes: ["replica:/data"]

volumes:
  archive:
  primary:
  replica:
