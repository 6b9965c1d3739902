#!/usr/bin/env bash
# bundle.sh BUILD OUT: packs the GPU check into OUT/memshift-gpu-check.tar.gz, for a host with no
# network. The host supplies glibc, Python, the driver, cuBLASLt and NCCL.
set -euo pipefail
build=$1
source=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
name=memshift-gpu-check
bundle=$2/$name

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,tests}
cp "$source"/bench/gpu_check/*.py "$bundle"
"$source"/.tools/python/bin/uv pip install --quiet --system-certs --no-deps --target "$bundle/python" \
  --python "$source/.tools/python" --reinstall "$source/client/python" # for vLLM
cp "$build"/bin/{memshift,device_bench} "$bundle/bin"
cp "$build"/tests/{kernels,core_model,core_reuse,core_session}_test "$bundle/tests"
if [[ -f $build/lib/libmemshift_cuda.so ]]; then
  cp "$build/lib/libmemshift_cuda.so" "$bundle/lib"
else
  echo "This build has no CUDA back end, so the bundle can check only the CPU." >&2
fi
strip "$bundle"/{bin,tests}/*

ldd "$bundle"/{bin,tests}/* | awk '$2 == "=>" {print $3}' | sort -u |
  grep -Ev '/lib(c|m|dl|rt|pthread|resolv)\.so' | xargs cp --dereference -t "$bundle/lib"
tar -C "$2" -c "$name" | libdeflate-gzip -9 >"$bundle.tar.gz" # smaller than gzip makes it
echo "$bundle.tar.gz has $(du -m --apparent-size "$bundle.tar.gz" | cut -f1) MiB." >&2
