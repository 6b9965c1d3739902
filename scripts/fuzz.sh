#!/usr/bin/env bash
# fuzz.sh [SECONDS]: runs libFuzzer that long on each parser, under ASan and UBSan. ./run calls it.
# What it finds lands in tests/fuzz/inputs, which the tests replay.
set -euo pipefail
out=build/fuzz
flags=(-std=c++20 -O1 -g1 -DNDEBUG -w -I. -isystem build/proto "-fsanitize=fuzzer,address,undefined"
  -fno-sanitize-recover=all)
mkdir -p $out

# Only the parsers are built again with coverage; the rest comes from the usual build.
group() { printf '#include "%s"\n' "${@:2}" >"$out/$1.cc"; }
group text core/text/tokenizer/*.cc core/text/chat/ordered_json.cc core/text/template/chat_template.cc
group stored core/model/safetensors.cc services/memory_store/chunks/chunk_record.cc \
  services/memory_store/records/{keys,note_format}.cc
group import base/line_reader.cc cli/import/{*records,record,note_row,times}.cc
group chat services/worker/api/{chat_request,*_fields}.cc tests/fuzz/{targets,libfuzzer/entry}.cc
printf '%s\n' $out/*.cc | xargs --max-procs "$(nproc)" -I{} clang++-22 "${flags[@]}" -c {} -o {}.o
mapfile -t archives < <(find build -name 'lib*.a')
mapfile -t libraries < <(ldd build/bin/memshift | awk '$2 == "=>" && $1 !~ /^lib(c|m)\.so/ {print $3}')
clang++-22 "${flags[@]}" -fuse-ld=mold -Wl,--allow-multiple-definition,--as-needed,--gc-sections $out/*.o \
  "${archives[@]}" "${libraries[@]}" -o $out/fuzzer

failed=0
for inputs in tests/fuzz/inputs/*; do
  target=$(basename "$inputs")
  mkdir -p "$out/$target"
  MEMSHIFT_FUZZ_TARGET=$target $out/fuzzer -max_total_time="${1:-300}" -timeout=10 \
    -artifact_prefix="$inputs/" "$out/$target" "$inputs" 2>"$out/$target.log" || failed=1
  echo "$target: $(tail -n 1 "$out/$target.log")"
done
exit $failed
