#!/bin/sh
# Runs the unit tests with the Python that the ansible on PATH uses (3.11 or later).
set -eu
cd "$(dirname "$0")/.."
python=$(ansible --version </dev/null 2>&1 | sed -n 's/^ *python version = .*(\(.*\))$/\1/p')
exec "${python:?ansible is not on PATH; run scripts/tools.sh test}" -B -m unittest "$@"
