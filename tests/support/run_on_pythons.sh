#!/bin/sh
# Runs the core tests on each Python version that is given, in an environment from conda-forge.
# They are the quick tests that need no optional dependency, which every integration does.
set -eu
cd "$(dirname "$0")/../.."

if ! command -v micromamba >/dev/null; then
  echo "make test-pythons gets its Pythons with micromamba, which is not on PATH. Install it." >&2
  exit 1
fi

failed=
for version in "$@"; do
  prefix="$PWD/.venv-$version"
  python="$prefix/bin/python"
  echo "Python $version"
  if [ ! -x "$python" ]; then
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "python=$version" pip
  fi
  if ! cmp -s pyproject.toml "$prefix/installed.toml"; then
    "$python" -m pip install --quiet -e '.[test]'
    cp pyproject.toml "$prefix/installed.toml"
  fi
  "$python" -m compileall -q procpool_tune tests/support
  # One version's failure should not hide another's.
  "$python" -m pytest -p support.core_tests -n "${JOBS:-3}" --dist worksteal -q \
    --ignore tests/integrations -m 'not (slow or gpu or needs_extras or long_simulation)' ||
    failed="$failed $version"
done

if [ -n "$failed" ]; then
  echo "The tests failed on Python$failed" >&2
  exit 1
fi
