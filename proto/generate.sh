#!/usr/bin/env bash
# Generate the Python code for scoring.proto, in place or in the folder given. Needs uv.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${1:-$here}
# Generated code runs on the generator's version of protobuf and on newer ones. So the generator
# is that of protobuf 4.25, in an environment of its own.
uv run --quiet --isolated --no-project --with grpcio-tools==1.62.3 --with mypy-protobuf==3.6.0 \
    python -m grpc_tools.protoc -I "$here" --python_out="$out" --grpc_python_out="$out" \
    --mypy_out="quiet:$out" --mypy_grpc_out="quiet:$out" "$here/rbmlm_proto/v1/scoring.proto"
