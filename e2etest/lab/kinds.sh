# shellcheck shell=bash
# What sets the kinds of host apart. docs/lab.md describes them. These functions run inside the lab.

HOST_KINDS=(debian12 python debian13 containerd2 resolved firewalld keepalived sudo-rs flatcar guest)

# check_kind KIND key|password
check_kind() {
  [[ " ${HOST_KINDS[*]} " == *" $1 "* ]] || die "a host's kind is one of ${HOST_KINDS[*]}, not '$1'"
  [[ $2 == key || ! $1 =~ ^(flatcar|guest)$ ]] || die "a host of the kind $1 takes only the lab's key"
}

# system_of KIND: prints the folder of its file system, once that and its repositories are there.
system_of() {
  [[ ! $1 =~ ^(containerd2|sudo-rs)$ ]] || on_demand sid >/dev/null
  [[ $1 != keepalived ]] || on_demand keepalived >/dev/null
  case $1 in
    debian13 | sudo-rs) on_demand debian13 ;;
    flatcar | guest) on_demand "$1" ;;
    *) echo "$PREPARED/host" ;;
  esac
}

# set_up_apt ROOT KIND
set_up_apt() {
  local repositories
  case $2 in
    flatcar) return ;;
    debian13) repositories=(debian13) ;;
    sudo-rs) repositories=(debian13 sid) ;;
    containerd2) repositories=(debian12 sid) ;;
    keepalived) repositories=(debian12 keepalived) ;;
    *) repositories=(debian12) ;;
  esac
  printf 'deb [trusted=yes] %s ./\n' "${repositories[@]/#/$BINARY_MIRROR/apt/}" >"$1/etc/apt/sources.list"
}

# add_packages N PACKAGE...: leaves apt without lists, as on every other new host.
add_packages() {
  quietly on_host "$1" sh -ec "apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${*:2}
    rm -r /var/lib/apt/lists/*" </dev/null
}

# first_boot N: finishes a new host.
first_boot() {
  case $(host_kind "$1") in
    python) add_packages "$1" python3 ;;
    resolved) add_packages "$1" systemd-resolved ;;
    firewalld) start_firewalld "$1" ;;
    sudo-rs) switch_to_sudo_rs "$1" ;;
  esac
}

start_firewalld() {
  add_packages "$1" firewalld netbase
  quietly on_host "$1" sh -e <<SCRIPT
firewall-cmd --permanent --zone=work --add-interface=eth0
firewall-cmd --permanent --zone=work --add-port=22/tcp --add-port=$SUDO_SSH_PORT/tcp
firewall-cmd --reload
# firewalld is written in Python. It keeps the interpreter, where nothing else looks for one.
mv "\$(realpath /usr/bin/python3)" /usr/libexec/firewalld-interpreter
rm /usr/bin/python3
sed -i '1s|/usr/bin/python3|/usr/libexec/firewalld-interpreter|' /usr/sbin/firewalld /usr/bin/firewall-*cmd
SCRIPT
}

# As on Ubuntu 26.04, where the original stays as sudo.ws.
switch_to_sudo_rs() {
  add_packages "$1" sudo-rs
  quietly on_host "$1" sh -e <<'SCRIPT'
sed -i '\|/apt/sid |d' /etc/apt/sources.list
dpkg-divert --rename --divert /usr/bin/sudo.ws /usr/bin/sudo
ln -s sudo-rs /usr/bin/sudo
SCRIPT
}
