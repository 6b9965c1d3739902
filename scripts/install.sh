# shellcheck shell=bash
# What ./run installs. All but Debian's packages goes into .tools/.

export PATH="$PWD/.tools/python/bin:$PWD/.tools/buf/bin:$PATH"

# install_packages PURPOSE, as scripts/packages.txt names it
install_packages() {
  local wanted package missing=() sudo=()
  mapfile -t wanted < <(sed -n "s/^$1 //p" scripts/packages.txt | tr ' ' '\n')
  if ! command -v apt-get >/dev/null; then
    echo "No apt here, so these are taken as installed: ${wanted[*]}" >&2
    return
  fi
  for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# install_python PURPOSE, from scripts/requirements-PURPOSE.txt
install_python() {
  local requirements=scripts/requirements-$1.txt
  local installed=.tools/python/installed-$1.txt
  ! cmp -s "$requirements" "$installed" || return 0
  echo "Installing the Python packages of $requirements" >&2
  [[ -x .tools/python/bin/pip ]] || python3 -m venv .tools/python
  [[ -x .tools/python/bin/uv ]] || .tools/python/bin/pip install --quiet uv
  .tools/python/bin/uv pip install --quiet --native-tls --python .tools/python -r "$requirements"
  cp "$requirements" "$installed"
}

# Debian does not package buf.
install_buf() {
  ! command -v buf >/dev/null || return 0
  if ! command -v micromamba >/dev/null; then
    echo "Install buf (https://buf.build/docs/cli/installation), or micromamba to fetch it." >&2
    return 1
  fi
  micromamba create --yes --quiet --prefix "$PWD/.tools/buf" --channel conda-forge buf >&2
}
