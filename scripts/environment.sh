# Makes the development environment in .dev/ and enters it. Sourced by ./dev.

say() { printf '\n== %s\n' "$*" >&2; }
die() { printf 'dev: %s\n' "$*" >&2; exit 2; }

# Prints the conda-like program that is installed, or fails.
find_conda() {
  type -P micromamba || type -P mamba || type -P conda ||
    { [[ -x ${MAMBA_EXE:-} ]] && echo "$MAMBA_EXE"; } ||
    { [[ -x ${CONDA_EXE:-} ]] && echo "$CONDA_EXE"; }
}

# once STAMP FILE COMMAND...: runs the command unless it has succeeded with FILE as it is now.
once() {
  local stamp=$1 file=$2
  shift 2
  cmp -s "$file" "$stamp" && return
  "$@"
  cp "$file" "$stamp"
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local conda verb=create
  conda=$(find_conda) || die "this needs micromamba, mamba or conda, and none is installed."
  say "Installing conda packages into ${1#"$root"/}"
  [[ -d $1/conda-meta ]] && verb=install
  "$conda" "$verb" --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
    "${@:2}" >&2 || die "$conda could not install: ${*:2}"
}

# conda_environment PREFIX FILE [EARLIER FILE...]: the earlier files' versions are kept.
conda_environment() {
  local specs
  # The three programs disagree on how to read an environment file, but not on package specs.
  mapfile -t specs < <(sed -sn '/^dependencies:/,$ s/^  - \([^ ]*\).*/\1/p' "${@:2}")
  once "$1/.${2##*/}" "$2" conda_install "$1" "${specs[@]}"
}

apt_install() {
  local package missing=() as_root=()
  command -v apt-get >/dev/null ||
    die "found neither conda nor apt-get. Install micromamba, mamba or conda, and run this again."
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      die "packages are missing. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >&2
}

pip_install() {
  say "Installing Python packages into ${prefix#"$root"/}"
  "$prefix/bin/python" -m pip install --quiet --root-user-action ignore "$@" >&2
}

# PyTorch and NumPy are held at the versions that are there, so that no other package replaces them.
pip_install_held() {
  "$prefix/bin/python" -m pip list --format freeze | sed -nE '/^(torch|numpy)==/Ip' >"$prefix/.held"
  pip_install --constraint "$prefix/.held" "$@"
}

# A link stands for an environment that somebody else maintains.
is_shared() { [[ $way == conda && -L $root/.dev/conda ]]; }

pip_requirements() { once "$prefix/.${1##*/}" "$1" pip_install_held --requirement "$1"; }

install_for_running() {
  local packages
  is_shared && return
  if [[ $way == conda ]]; then
    conda_environment "$prefix" "$root/environment.yml"
  else
    mapfile -t packages <"$root/requirements/debian.txt"
    apt_install "${packages[@]}"
    [[ -x $prefix/bin/pip ]] || /usr/bin/python3 -m venv "$prefix"
    pip_requirements "$root/requirements/venv.txt"
  fi
  pip_requirements "$root/requirements/run.txt"
}

install_for_tests() {
  is_shared && return
  if [[ $way == conda ]]; then
    conda_environment "$prefix" "$root/requirements/dev.yml" "$root/environment.yml"
    pip_requirements "$root/requirements/nvrtc.txt"
  else
    apt_install hdf5-tools libgmock-dev libgtest-dev
  fi
  pip_requirements "$root/requirements/dev.txt"
}

install_linters() { is_shared || pip_requirements "$root/requirements/lint.txt"; }

# Sets `way` (conda or debian), `prefix` (the environment) and `builds` (where build trees go).
enter_environment() {
  way=${TENSORTAP_SETUP:-}
  if [[ -z $way ]]; then
    if [[ -d $root/.dev/conda ]] || find_conda >/dev/null; then way=conda; else way=debian; fi
  fi
  mkdir -p "$root/.dev"
  case $way in
    conda) prefix=$(realpath -m "$root/.dev/conda") builds=$root/build ;;
    debian) prefix=$root/.dev/venv builds=$root/build/debian ;;
    *) die "TENSORTAP_SETUP is '$way', but has to be conda or debian." ;;
  esac
  export PYTHONNOUSERSITE=1
  install_for_running
  export PATH=$builds/dev/bin:$prefix/bin:$PATH PYTHONPATH=$builds/dev/python
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}
