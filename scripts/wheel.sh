#!/usr/bin/env bash
# wheel.sh BUILD OUT: builds the manylinux wheel, which has the server and the libraries that it needs.
set -euo pipefail
build=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
server=$scratch/server

for component in server cuda; do
  cmake --install "$build" --prefix "$server" --component $component --strip >/dev/null
done
# Each library travels with its licence.
ldd "$server/bin/memshift" | awk '$2 == "=>" {print "*/" $1}' | xargs dpkg-query --search |
  cut -d: -f1 | sort -u | while read -r package; do
  install -D -m 644 "/usr/share/doc/$package/copyright" "$server/share/doc/$package/copyright"
done
cp -r /usr/share/common-licenses "$server/share"

MEMSHIFT_SERVER_FOLDER=$server uv build --quiet --system-certs --wheel --out-dir "$scratch" client/python
# A GPU host has NVIDIA's own.
auditwheel repair --wheel-dir "$2" --exclude 'libcublas*' --exclude 'libnccl*' "$scratch"/*.whl 2>&1 |
  tail -n 1 >&2
