# Formatters, linters and the type checker. Sourced by ./dev.

# Sets `cpp` and `python` to the sources in the given files and folders, or to all of them.
list_sources() {
  local file
  cpp=() python=()
  for file in "$@"; do
    [[ -e $file ]] || die "there is no file $file."
  done
  while IFS= read -r -d '' file; do
    [[ -f $root/$file ]] || continue
    case $file in
      */dlpack.h) ;; # upstream's, kept as it is
      *.cpp | *.h) cpp+=("$file") ;;
      *.py | *.pyi) python+=("$file") ;;
    esac
  done < <(git ls-files -z --full-name --cached --others --exclude-standard -- "${@:-$root}")
  ((${#cpp[@]} + ${#python[@]})) || die "found no C++ or Python source in ${*:-$root}."
}

format() {
  install_linters
  list_sources "$@"
  cd "$root"
  if ((${#cpp[@]})); then clang-format -i "${cpp[@]}"; fi
  if ((${#python[@]})); then
    ruff check --quiet --select I --fix-only "${python[@]}"
    ruff format --quiet "${python[@]}"
  fi
}

# Runs every tool even if one fails, so that one run shows all there is to mend.
lint() {
  local failed=()
  install_for_tests
  install_linters
  check() { say "$1"; "${@:2}" || failed+=("$1"); }
  list_sources "$@"
  cd "$root"
  if ((${#python[@]})); then
    check "ruff format" ruff format --check "${python[@]}"
    check ruff ruff check "${python[@]}"
    if [[ " ${python[*]}" == *\ @(python|scripts)/* ]]; then check mypy env -u PYTHONPATH mypy; fi
  fi
  if ((${#cpp[@]})); then
    check clang-format clang-format --dry-run --Werror --ferror-limit=1 "${cpp[@]}"
    local whole_targets=ON
    (($#)) && whole_targets=OFF
    configure lint "CMAKE_UNITY_BUILD=$whole_targets"
    make_targets lint --quiet build.ninja
    check clang-tidy python scripts/clang_tidy.py --jobs "$jobs" "$builds/lint" "${cpp[@]}"
  fi
  ((${#failed[@]} == 0)) || { say "Failed: ${failed[*]}"; return 1; }
}
