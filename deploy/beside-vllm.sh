#!/usr/bin/env bash
# beside-vllm.sh MEMSHIFT_ARGUMENT... -- VLLM_ARGUMENT...: runs both, and ends when either does.
# At SIGTERM memshift drains its requests first, for which it needs vLLM.
set -u
own=()
while (($# > 0)) && [[ $1 != -- ]]; do
  own+=("$1")
  shift
done
if (($# == 0)); then
  echo 'Give the arguments of memshift, then "--", then those of "vllm serve".' >&2
  exit 2
fi

memshift "${own[@]}" &
server=$!
vllm serve "${@:2}" &
engine=$!
status=1
trap 'status=0' TERM INT
wait -n
trap '' TERM INT
for process in $server $engine; do
  kill "$process" 2>/dev/null
  wait "$process"
done
exit $status
