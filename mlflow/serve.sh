#!/usr/bin/env bash
# Usage: serve.sh STORE_FOLDER [ARTIFACT_FOLDER_OR_URI] [PORT]
set -euo pipefail
mkdir -p "${1:?give a folder on a local disk for the database}"
store=$(cd "$1" && pwd)

export MLFLOW_DISABLE_TELEMETRY=true DO_NOT_TRACK=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
exec mlflow server --host 127.0.0.1 --port "${3:-5000}" --workers 1 \
  --backend-store-uri "sqlite:///$store/mlflow.db" --artifacts-destination "${2:-$store/artifacts}"
