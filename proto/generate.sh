#!/usr/bin/env bash
# Generate the Python code and the OpenAPI description of scoring.proto, in place or in the folder given. Needs uv.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${1:-$here}
# Generated code runs on the generator's version of protobuf and on newer ones. So the generator
# is that of protobuf 4.25, in an environment of its own.
generator=(uv run --quiet --isolated --no-project --with grpcio-tools==1.62.3
           --with mypy-protobuf==3.6.0 python)
descriptor=$(mktemp)
trap 'rm "$descriptor"' EXIT
"${generator[@]}" -m grpc_tools.protoc -I "$here" --python_out="$out" --grpc_python_out="$out" \
    --mypy_out="quiet:$out" --mypy_grpc_out="quiet:$out" --include_source_info \
    --descriptor_set_out="$descriptor" "$here/rbmlm_proto/v1/scoring.proto"
"${generator[@]}" "$here/generate_openapi.py" "$descriptor" > "$out/rbmlm_proto/v1/openapi.json"
