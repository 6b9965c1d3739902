#!/usr/bin/env bash
# load.sh [SERVE FLAG...]: seeds a new server, and runs deploy/ghz against it. ./run calls it.
set -euo pipefail
memshift=build/bin/memshift
data=$(mktemp -d)
export MEMSHIFT_MODEL=${MEMSHIFT_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
coproc SERVER { exec $memshift serve --data "$data" --grpc 127.0.0.1:0 --http 127.0.0.1:0 "$@"; }
server=$!
trap 'kill $server; wait $server; rm -rf "$data"' EXIT
read -r _ _ address _ <&"${SERVER[0]}"
address=${address#grpc=}

deploy/ghz/seed.sh | $memshift memory import - --server "$address"
# The first two take turns, for their ratio.
configs=(deploy/ghz/{empty,get,empty,get,empty,get,search,put,prefill}.json)
if command -v ghz >/dev/null; then
  for config in "${configs[@]}"; do ghz --config "$config" "$address"; done
else
  $memshift bench load --server "$address" "${configs[@]}"
fi
