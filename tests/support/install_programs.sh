#!/bin/sh
# Installs whichever are missing: Python's venv, git, a browser to test the report, npm to fetch
# the linter of its scripts, ip and unshare to confine Ray, and a C compiler to build the simulated
# GPUs.
set -eu

has() { command -v "$1" >/dev/null; }

missing=
"${PYTHON:-python3}" -c "import ensurepip" 2>/dev/null || missing="$missing python3-venv"
has git || missing="$missing git"
has chromium || has chromium-browser || has google-chrome || missing="$missing chromium"
has npm || missing="$missing npm"
has ip || missing="$missing iproute2"
has unshare || missing="$missing util-linux"
echo '#include <stdio.h>' | cc -E - >/dev/null 2>&1 || missing="$missing gcc libc6-dev"
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
if ! has apt-get || ! has "${as_root:-sh}"; then
  echo "The tests need these packages, and there is no apt-get or sudo to install them:$missing" >&2
  exit 1
fi
echo "Installing$missing"
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y $missing >/dev/null
