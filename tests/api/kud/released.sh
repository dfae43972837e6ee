#!/bin/sh
# The arguments of released KUD, which exits on any that it does not know. install.sh follows.
set -eu
[ "$1" = --cluster ] || exit 1
[ $# -eq 2 ] || [ "$3" = --plugins ] || exit 1
