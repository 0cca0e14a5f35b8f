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

conda_install() {
  local target=$1 file=$2 conda verb=create specs
  conda=$(find_conda) || die "this needs micromamba, mamba or conda, and none is installed."
  say "Installing ${file#"$root"/} into ${target#"$root"/}"
  [[ -d $target/conda-meta ]] && verb=install
  # The three programs disagree on how to read an environment file, but not on package specs.
  mapfile -t specs < <(sed -n '/^dependencies:/,$ s/^  - \([^ ]*\).*/\1/p' "$file")
  "$conda" "$verb" --yes --quiet --prefix "$target" --override-channels --channel conda-forge \
    "${specs[@]}" >&2
}

conda_environment() { once "$1/.packages" "$2" conda_install "$1" "$2"; }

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

# What conda installed is held at its version, so that pip cannot replace PyTorch or NumPy.
pip_install_beside_conda() {
  "$prefix/bin/python" -m pip list --format freeze | grep -iE '^(torch|numpy)==' >"$prefix/.held"
  pip_install --constraint "$prefix/.held" --requirement "$root/requirements/dev.txt"
  # timm needs torchvision, which conda lacks for this PyTorch. PyPI's cannot load its operators
  # without CUDA, and then fails to import where it describes them. No model here calls one.
  truncate --no-create --size 0 "$prefix"/lib/python3*/site-packages/torchvision/_meta_registrations.py
}

set_up_conda() {
  # A link stands for an environment that somebody else maintains.
  [[ -L $root/.dev/conda ]] && return
  conda_environment "$prefix" "$root/environment.yml"
  once "$prefix/.dev.txt" "$root/requirements/dev.txt" pip_install_beside_conda
}

set_up_debian() {
  local packages
  mapfile -t packages <"$root/requirements/debian.txt"
  apt_install "${packages[@]}"
  [[ -x $prefix/bin/pip ]] || /usr/bin/python3 -m venv "$prefix"
  once "$prefix/.venv.txt" "$root/requirements/venv.txt" \
    pip_install --requirement "$root/requirements/venv.txt"
  once "$prefix/.dev.txt" "$root/requirements/dev.txt" \
    pip_install --requirement "$root/requirements/dev.txt"
}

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
  "set_up_$way"
  export PATH=$builds/dev/bin:$prefix/bin:$PATH PYTHONPATH=$builds/dev/python
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}
