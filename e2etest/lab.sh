#!/usr/bin/env bash
# The lab's command line. docs/lab.md describes the lab.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=e2etest/lab/all.sh
. "$(dirname "$0")/lab/all.sh"

usage() {
  cat >&2 <<TEXT
usage: $0 COMMAND
  announce                 say what the lab needs and installs
  demo                     all the way to a Provisioning that is Ready
  prepare                  fetch the tools and fill the cache
  up                       start the network, DHCP and the mirrors
  operator                 start the management cluster, or update its operator
  start [OPTION...] N...   boot hosts (0 to 99). The options shape those that do not exist yet:
    --kind KIND            ${HOST_KINDS[*]}
    --password             user $SUDO_USER_NAME, sudo, port $SUDO_SSH_PORT, no key
    --ipv6, --dual-stack   an IPv6 address instead of the IPv4 one, or beside it
    --behind N             on a network that only host N reaches
  stop N...                cut their power
  remove N...              destroy them
  mac N | address N        print a host's MAC or address
  on N COMMAND...          run a command on a host, as root
  exec COMMAND...          run a command on the lab's network
  down                     remove all but the cache
TEXT
  exit 2
}

need_hosts() {
  (($#)) || usage
  check_host_numbers "$@"
}

announce() {
  cat >&2 <<TEXT
The lab needs root and the kernel module br_netfilter. It installs with apt whichever of these are missing:
  $("$REPO/scripts/tools.sh" --lab-packages) libvirt-dev pkg-config
All else goes into $BPA_TOOLS, $BPA_LAB_CACHE and $BPA_LAB_STATE (10 GB at most).
Its hosts run in namespaces with no link to this machine's network.

TEXT
}

demo() {
  prepare
  network_up
  trap network_down EXIT
  management_up
  inside show_first_cluster
  trap - EXIT
}

(($#)) || usage
verb=$1
shift
[[ $verb =~ ^(-h|--help|announce)$ ]] || need_root
case $verb in
  announce) announce && need_root ;;
  demo) demo ;;
  prepare) prepare ;;
  up)
    prepare
    network_up
    ;;
  operator) management_up ;;
  start) inside start_hosts "$@" ;;
  stop | remove) need_hosts "$@" && inside "${verb}_hosts" "$@" ;;
  mac | address) need_hosts "${1:-}" && "host_$verb" "$1" ;;
  on) need_hosts "${1:-}" && inside on_host "$@" ;;
  exec) in_lab "$@" ;;
  down) network_down ;;
  # How the lab runs its own functions in other namespaces.
  call) "$@" ;;
  *) usage ;;
esac
