# MLflow behind a login, with runs in PostgreSQL and models in SeaweedFS. See docs/cluster.md.
name: uqsweep

x-s3-login: &s3-login
  AWS_ACCESS_KEY_ID: mlflow
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in infra/.env}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      # Over TCP, because the server that first fills the folder listens on a socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 60s

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      # Master, volume and filer have no login, so only S3 listens beyond the container.
      - -ip=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -volume.max=0
      - -master.volumeSizeLimitMB=256
      - -master.volumePreallocate=false
      - -master.telemetry=false
    environment: *s3-login
    volumes: [seaweedfs:/data]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

  mlflow:
    build: {context: .., dockerfile: infra/Dockerfile, target: mlflow}
    restart: unless-stopped
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg://mlflow@postgres:5432/mlflow
      # Models pass through the server, so clients need no S3 key. The first upload creates the bucket.
      - --artifacts-destination=s3://mlflow
      - --host=0.0.0.0
      - --workers=2
    environment:
      <<: *s3-login
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
      MLFLOW_S3_ENDPOINT_URL: http://seaweedfs:8333
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?set it in infra/.env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in infra/.env}
      MLFLOW_DISABLE_TELEMETRY: "true"
      # Background jobs serve MLflow's LLM features, and cost several processes.
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["${MLFLOW_BIND:-127.0.0.1}:5000:5000"]
    # Holds the accounts.
    volumes: [mlflow:/mlflow]
    depends_on:
      postgres: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}

volumes:
  postgres:
  seaweedfs:
  mlflow:
