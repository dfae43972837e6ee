#!/bin/sh
# The arguments of the KUD build that the Go operator was written for. install.sh follows.
set -eu
[ "$1" = --cluster ] || exit 1
[ "$3" = --network ] || exit 1
[ $# -eq 4 ] || [ "$5" = --plugins ] || exit 1
