#!/usr/bin/env bash
# Runs the estimator smoke test and a program for TensorFlow 1 on each supported TensorFlow,
# and on the oldest and newest Python.
# It needs uv, and those Pythons where uv finds them. Arguments such as 3.11:2.18 pick single runs.
set -u
cd "$(dirname "$0")/.."
runs=("$@")
[ $# -gt 0 ] || runs=(3.11:2.{15,16,17,18,19,21,22} 3.10:2.22 3.13:2.22)

status=0
for run in "${runs[@]}"; do
  folder=$(mktemp -d)
  uv venv --quiet --python "${run%:*}" "$folder/venv" &&
    uv pip install --quiet --python "$folder/venv" ".[tfx]" "tensorflow==${run#*:}.*" &&
    "$folder/venv/bin/python" scripts/estimator_smoke_test.py 2>"$folder/log" &&
    "$folder/venv/bin/input-gen" run --tf1 tests/training/tf1/slim_network.py "$folder" 2 >"$folder/log" 2>&1 ||
    { tail -n 20 "$folder/log"; echo "FAILED: $run"; status=1; }
  rm -rf "$folder"
done
exit $status
