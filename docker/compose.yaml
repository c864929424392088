# Airflow on Celery, PostgreSQL and Redis, with `mlcore serve` and TF Serving for one pipeline.
#   python3 docker/write_env.py
#   docker compose -f docker/compose.yaml up --build
# MLCORE_DAGS names another DAG folder, and MLCORE_MODEL the pipeline to serve. `--profile flink` adds a Flink cluster.
name: mlcore

x-airflow: &airflow
  build:
    context: ..
    dockerfile: docker/Dockerfile
  # TensorFlow Data Validation has no wheel for Linux on ARM, so Apple silicon has to emulate.
  platform: linux/amd64
  user: "${MLCORE_UID:?run docker/write_env.py}:0"
  environment: &environment
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run docker/write_env.py}
    AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run docker/write_env.py}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run docker/write_env.py}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run docker/write_env.py}@postgres/airflow
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run docker/write_env.py}@redis:6379/0
    # Redis hands a task to a second worker after this many seconds, which kills the first. The default is one day.
    AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT: "2592000"
    # A stage takes every core and much memory.
    AIRFLOW__CELERY__WORKER_CONCURRENCY: "2"
  volumes:
    - ${MLCORE_DAGS:-../dags}:/opt/airflow/dags
    - logs:/opt/airflow/logs
  restart: unless-stopped
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-flink: &flink
  profiles: [flink]
  build: flink
  restart: unless-stopped

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/write_env.py}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=airflow]
      interval: 5s
      retries: 24
    restart: unless-stopped

  redis:
    image: redis:7.2
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?run docker/write_env.py}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run docker/write_env.py}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 24
    restart: unless-stopped

  migrate:
    <<: *airflow
    command: [airflow, db, migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  api-server:
    <<: *airflow
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run docker/write_env.py}
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
    command:
      - sh
      - -c
      - |
        printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > /opt/airflow/passwords.json
        exec airflow api-server
    ports:
      - 127.0.0.1:8080:8080

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]

  worker:
    <<: *airflow
    command: [airflow, celery, worker, --skip-serve-logs]
    deploy:
      replicas: 2

  serve:
    <<: *airflow
    command: [mlcore, serve, "dags/${MLCORE_MODEL:-flights}.yaml", --host=0.0.0.0]
    environment:
      # Without it, the server refuses to start.
      MLCORE_SERVE_TOKEN: ${SERVE_TOKEN:-}
    ports:
      - 127.0.0.1:8502:8501
    # For the requests under way, and the last answers' way to the store.
    stop_grace_period: 40s
    depends_on: []

  serving:
    # Best kept at the version of the TensorFlow that exports the model, once that image is published.
    image: tensorflow/serving:2.20.0
    platform: linux/amd64
    user: "${MLCORE_UID:?run docker/write_env.py}:0"
    entrypoint: [tensorflow_model_server]
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_name=${MLCORE_MODEL:-flights}
      - --model_base_path=/dags/.mlcore/${MLCORE_MODEL:-flights}/serving
      # A version that cannot be loaded holds up promotions and rollbacks for as long as it is tried: five minutes.
      - --num_load_threads=2
      - --max_num_load_retries=60
      - --load_retry_interval_micros=5000000
    volumes:
      - ${MLCORE_DAGS:-../dags}:/dags:ro
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    # It may stop while no model has gone live yet.
    restart: unless-stopped

  # Flink and the job server have no login and run the code of whoever reaches them, so they publish no port.
  jobmanager:
    <<: *flink
    command: [jobmanager]

  jobserver:
    <<: *flink
    command: [jobserver, --job-host=jobserver]

  taskmanager:
    <<: *flink
    command: [taskmanager]

  # For more workers, repeat this pair under other names, and raise --parallelism.
  beam-worker:
    <<: *airflow
    profiles: [flink]
    command: [python, /opt/flink/worker.py]
    # The TaskManager and its worker call each other on loopback.
    network_mode: service:taskmanager
    environment: {}
    volumes:
      - ${MLCORE_DAGS:-../dags}:/opt/airflow/dags
      - ./flink/worker.py:/opt/flink/worker.py:ro
    depends_on: [taskmanager]

volumes:
  database:
  logs:
