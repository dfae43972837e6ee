#!/usr/bin/env bash
# The lab's command line. docs/lab.md describes the lab.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=e2etest/lab/common.sh
. "$(dirname "$0")/lab/common.sh"
# shellcheck source=e2etest/lab/prepare.sh
. "$LAB/prepare.sh"
# shellcheck source=e2etest/lab/network.sh
. "$LAB/network.sh"
# shellcheck source=e2etest/lab/hosts.sh
. "$LAB/hosts.sh"

usage() {
  cat >&2 <<TEXT
usage: $0 COMMAND
  prepare                  fetch the tools and fill the cache
  up                       start the network, DHCP and the mirrors
  start [--password] N...  boot hosts (0 to 99); with --password: user $SUDO_USER_NAME, sudo, port $SUDO_SSH_PORT, no key
  stop N...                cut their power
  remove N...              destroy them
  mac N | address N        print a host's MAC or leased address
  on N COMMAND...          run a command on a host, as root
  exec COMMAND...          run a command on the lab's network
  down                     remove all but the cache
TEXT
  exit 2
}

need_hosts() {
  local n
  (($#)) || usage
  for n; do [[ $n =~ ^[1-9]?[0-9]$ ]] || die "a host is a number from 0 to 99, not '$n'"; done
}

inside() { in_lab "$REPO/e2etest/lab.sh" call "$@"; }

(($#)) || usage
verb=$1
shift
[[ $verb == -h || $verb == --help ]] || need_root
case $verb in
  prepare) prepare ;;
  up)
    prepare
    network_up
    ;;
  start)
    if [[ ${1:-} == --password ]]; then need_hosts "${@:2}"; else need_hosts "$@"; fi
    inside start_hosts "$@"
    ;;
  stop | remove) need_hosts "$@" && inside "${verb}_hosts" "$@" ;;
  mac | address) need_hosts "${1:-}" && "host_$verb" "$1" ;;
  on) need_hosts "${1:-}" && inside on_host "$@" ;;
  exec) in_lab "$@" ;;
  down) network_down ;;
  # How the lab runs its own functions in other namespaces.
  call) "$@" ;;
  *) usage ;;
esac
