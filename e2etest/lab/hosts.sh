# shellcheck shell=bash
# Lab hosts: runc containers with systemd, numbered 0 to 99. These functions run inside the lab.

SUDO_USER_NAME=ops
SUDO_SSH_PORT=2222

runc() { command runc --root "$BPA_LAB_STATE/runc" "$@"; }

host_mac() { printf '52:54:00:77:00:%02d\n' "$1"; }

host_address() {
  awk -v mac="$(host_mac "$1")" '$2 == mac { print $3; found = 1 } END { exit !found }' "$BPA_LAB_STATE/dhcp/dnsmasq.leases"
}

# on_host N COMMAND...: as root, like a console: it needs no SSH.
on_host() { runc exec "host$1" "${@:2}"; }

# create_host N key|password
create_host() {
  local dir=$BPA_LAB_STATE/hosts/$1 root=$BPA_LAB_STATE/hosts/$1/root
  mkdir -p "$dir"/{root,upper,work}
  mount -t overlay overlay -o "lowerdir=$PREPARED/host,upperdir=$dir/upper,workdir=$dir/work" "$root"
  cp -a "$PREPARED/host/var" "$dir/var"
  echo "host$1" >"$root/etc/hostname"
  printf '127.0.0.1 localhost\n127.0.1.1 host%s\n' "$1" >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
  echo "deb [trusted=yes] $BINARY_MIRROR/debian ./" >"$root/etc/apt/sources.list"
  ssh-keygen -q -t ed25519 -N '' -f "$root/etc/ssh/ssh_host_ed25519_key"
  if [[ $2 == password ]]; then
    chroot "$root" useradd -m -s /bin/bash -G sudo -p "$(openssl passwd -6 -in "$BPA_LAB_STATE/password")" $SUDO_USER_NAME
    printf 'Port %s\nPermitRootLogin no\nPubkeyAuthentication no\n' $SUDO_SSH_PORT >"$root/etc/ssh/sshd_config.d/lab.conf"
  else
    install -D -m 600 "$BPA_LAB_STATE/id.pub" "$root/root/.ssh/authorized_keys"
  fi
  jq -n -f "$LAB/runc.jq" --arg name "host$1" --arg dir "$dir" --arg leases "$BPA_LAB_STATE/dhcp" \
    --arg cgroup "bpa-lab-$(cut -d' ' -f1 "$BPA_LAB_STATE/init")-$1" >"$dir/config.json"
}

boot_host() {
  local dir=$BPA_LAB_STATE/hosts/$1
  runc create --bundle "$dir" --pid-file "$dir/pid" "host$1" </dev/null &>"$dir/console" || die "host $1: $(<"$dir/console")"
  ip link add "host$1" up master lab type veth peer name eth0 address "$(host_mac "$1")" netns "$(<"$dir/pid")"
  runc start "host$1"
}

host_answers() {
  local address
  address=$(host_address "$1") || return
  busybox nc -w 2 "$address" 22 -e true || busybox nc -w 2 "$address" $SUDO_SSH_PORT -e true
}

# start_hosts [--password] N...: makes the hosts that do not exist, boots them all, and waits for SSH.
start_hosts() {
  local login=key n
  [[ $1 != --password ]] || { login=password && shift; }
  for n; do
    [[ -d $BPA_LAB_STATE/hosts/$n ]] || create_host "$n" $login
    runc state "host$n" &>/dev/null || boot_host "$n"
  done
  for n; do AWAIT_INTERVAL=0.3 await 120 "SSH on host $n" host_answers "$n"; done
}

# stop_hosts N...: pulls the plug, and keeps the disk.
stop_hosts() {
  local n
  for n; do
    ip link delete "host$n" 2>/dev/null || true
    await 60 "host $n to stop" runc delete --force "host$n"
  done
}

remove_hosts() {
  local n
  stop_hosts "$@"
  for n; do
    ! mountpoint -q "$BPA_LAB_STATE/hosts/$n/root" || umount "$BPA_LAB_STATE/hosts/$n/root"
    rm -rf --one-file-system "${BPA_LAB_STATE:?}/hosts/$n"
  done
}

all_hosts() { find "$BPA_LAB_STATE/hosts" -mindepth 1 -maxdepth 1 -printf '%f\n' | sort -n; }

remove_all_hosts() {
  local n
  for n in $(all_hosts); do remove_hosts "$n"; done
}
