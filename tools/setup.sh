# shellcheck shell=bash
# The set-up that the project's scripts share. All of it reports to standard error, leaves standard
# input alone, and is silent when there is nothing to do.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
cache=${RETAIN_CACHE:-${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/retain}

# Installs those of the given Debian packages that are missing. Elsewhere it does nothing, and CMake
# downloads the libraries that it cannot find.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local package known missing=() as_root=()
  known=$(dpkg-query -W -f ' ${Package}=${db:Status-Status}' "$@" 2>/dev/null) || true
  for package in "$@"; do
    [[ $known == *" $package=installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get update && apt-get install ${missing[*]}"
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  # One broken source should not stop packages that come from another.
  "${as_root[@]}" apt-get -qq update || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "${missing[@]}"
} >&2 </dev/null

install_build_packages() {
  install_packages g++ cmake make ninja-build ccache pkgconf libhwy-dev libeigen3-dev libcli11-dev \
    nlohmann-json3-dev libpcre2-dev libutf8proc-dev libgtest-dev libgmock-dev librapidcheck-dev \
    libbenchmark-dev libxxhash-dev libzip-dev libsentencepiece-dev libedit-dev libssl-dev ca-certificates \
    libcpp-httplib-dev
  # It would take the place of another flavour that the user has.
  pkgconf --exists libcurl 2>/dev/null || install_packages libcurl4-openssl-dev
}

# Brings a target in build/ up to date. Scripts that start together take turns.
build() (
  mkdir -p "$root/build"
  exec 9<"$root/build"
  flock 9
  install_build_packages
  cd "$root" || exit
  if ! [[ -f build/build.ninja || -f build/Makefile ]] ||
    ! grep -qxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" build/CMakeCache.txt; then
    cmake --preset default --fresh --log-level=WARNING
  fi
  [[ $(ninja -C build -n "$1" 2>&1) == *'no work to do'* ]] ||
    cmake --build build --target "$1" --parallel "$(nproc)"
) >&2 </dev/null

# Makes `python` that of a virtual environment with the given requirements file installed.
use_python() {
  local environment=$cache/venv
  local stamp
  stamp=$environment/installed-$(cat "$1" "$root/tools/train/requirements.txt" | cksum | cut -d' ' -f1)
  if ! [[ -f $stamp && -x $environment/bin/python ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    echo "Installing Python packages into $environment"
    python3 -m venv "$environment"
    "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile -r "$1"
    touch "$stamp"
  fi
  # Only the few modules that are used get compiled, and never into the checkout.
  export PATH=$environment/bin:$PATH PYTHONPYCACHEPREFIX=$cache/bytecode
} >&2 </dev/null

# After `use_python`: lets it import this checkout's retain, which is built anew if it has changed.
# Any arguments go to pip.
# shellcheck disable=SC2120
use_package() {
  local folder=$root/build-python-package
  mkdir -p "$folder"
  (
    exec 9<"$folder"
    flock 9
    cd "$root" || exit
    local inputs=(CMakeLists.txt pyproject.toml cmake include kernels models src)
    if [[ -f $folder/installed ]]; then
      [[ $(find "${inputs[@]}" -newer "$folder/installed" -print -quit) ]] || exit 0
    fi
    install_build_packages
    [[ -f $(python -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
      install_packages python3-dev
    echo "Building the Python package into $folder"
    python -m pip install --quiet --disable-pip-version-check --no-deps --upgrade "$@" \
      --target "$folder" .
    touch "$folder/installed"
  )
  export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
} >&2 </dev/null
