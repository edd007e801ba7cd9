#!/usr/bin/env bash
# Generate the Python code for scoring.proto, in place or in the folder given. Needs the dev extra.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${1:-$here}
python -m grpc_tools.protoc -I "$here" --python_out="$out" --grpc_python_out="$out" \
    --mypy_out="quiet:$out" --mypy_grpc_out="quiet:$out" "$here/rbmlm_proto/v1/scoring.proto"
