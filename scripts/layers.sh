#!/usr/bin/env bash
# Fails if a file includes one of a later layer, or of another folder in its own.
set -euo pipefail
layers=(proto base kernels 'core/hub core/text' core/kv core/model core/schedule core/reuse
  core/session client services/common 'services/memory_store services/corrector services/worker'
  services/node eval cli bench)

git grep --untracked -nE '^#include ["<]' -- '*.h' '*.cc' '*.cu' ':!tests' |
  awk -F'[:"<>]' -v layers="$(printf '%s,' "${layers[@]}")" '
    function folder_of(path, folder) {
      for (folder in rank) if (index(path, folder "/") == 1) return folder
    }
    function refuse(why) { print $1 ":" $2 ": " why; failed = 1 }
    BEGIN {
      for (i = split(layers, names, ","); i > 0; i--)
        for (j = split(names[i], folders, " "); j > 0; j--) rank[folders[j]] = i
    }
    {
      from = folder_of($1); to = folder_of($4)
      if (from == "") refuse("this folder is in no layer")
      else if (to != "" && to != from && rank[to] >= rank[from]) refuse(from " may not include " to)
      else if (from == "client" && to ~ /^(kernels|core)/) refuse("a client knows only the API")
      else if (from ~ /^(base|kernels|core)/ && $4 ~ /^(grpc|memshift\/v1)/) refuse(from " is free of gRPC")
    }
    END { exit failed }'
