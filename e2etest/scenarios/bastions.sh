# shellcheck shell=bash
# Two sites with the same addresses, each a bastion and one node. Nothing but its bastion reaches a node.

readonly FIRST=$NAME SECOND=$NAME-b

# jump_secret SITE BASTION: the site's own key, and that host's key as the pin.
jump_secret() {
  kubectl create secret generic "$1-jump" --from-file="id_rsa=$SCRATCH/$1" --dry-run=client -o json \
    --from-literal="known_hosts=$(on_host "$2" cat /etc/ssh/ssh_host_ed25519_key.pub)" | quietly kubectl apply -f -
}

# set_up_site SITE BASTION NODE: the bastion's user can only forward, and the hosts' key does not open it.
set_up_site() {
  start_hosts --behind "$2" "$3"
  bare_metal_host "$3"
  ssh-keygen -q -t ed25519 -N '' -f "$SCRATCH/$1"
  # shellcheck disable=SC2016 # the host's shell expands it
  on_host "$2" sh -ec 'useradd -m -s /usr/sbin/nologin jump && mkdir ~jump/.ssh
    echo "restrict,port-forwarding $(cat)" >~jump/.ssh/authorized_keys' <"$SCRATCH/$1.pub"
}

# provision_site SITE BASTION NODE
provision_site() {
  provision "$1" "{masters: $(nodes "node-$3=$3"),
    ssh: {bastion: {host: \"$(host_address "$2")\", user: \"jump\", secretName: \"$1-jump\"}}}"
}

logins() { on_host "$1" journalctl --unit=ssh --output=cat | grep -c 'Accepted publickey for jump'; }

# The checks go in as a person does.
kubeconfig_of() { "$BPA" kubeconfig "$1" 2>/dev/null; }

use_provisioning "$SECOND"
use_provisioning "$FIRST"
operator_reads_leases no
start_hosts 60 62
set_up_site "$FIRST" 60 61
set_up_site "$SECOND" 62 63

say "Pinning the wrong host key at the first site"
jump_secret "$FIRST" 62
jump_secret "$SECOND" 62
provision_site "$FIRST" 60 61
provision_site "$SECOND" 62 63
expect_failure "the Job refuses the bastion" 'host key of the bastion .* is not the one pinned'
expect "it did not log in" not logins 60
jump_secret "$FIRST" 60
expect "the right key installs unasked" not equals InstallFailed condition "$FIRST" Ready reason

for site in "$FIRST" "$SECOND"; do
  await_reason "$site" Installed
  expect "$site has the address that both have" equals "$SITE_HOST_ADDRESS" field "$site" '{.status.nodes[*].address}'
  expect "the operator watches it" equals True condition "$site" ClusterHealthy status
done
expect "the Job and the watch have each logged in once" equals "2 2" echo "$(logins 60) $(logins 62)"
for site in "$FIRST" "$SECOND"; do
  "$BPA" tunnel "$site" &
  verify_cluster "$site"
done
start_keeper node-61
never_leaks "a bastion's key" "$(sed -n 4p "$SCRATCH/$FIRST" | sed 's/+/\\+/g')"

say "Stopping the first bastion's SSH server"
# shellcheck disable=SC2016 # the host's shell expands it
on_host 60 sh -c 'systemctl stop ssh && kill $(pidof sshd sshd-session)'
expect "health names the bastion" matches 'the bastion' condition "$FIRST" ClusterHealthy message
expect "the other site is healthy" equals True condition "$SECOND" ClusterHealthy status
on_host 60 systemctl start ssh
expect "the first is watched again" equals True condition "$FIRST" ClusterHealthy status
expect_data_kept

say "Cutting the power of the second bastion"
stop_hosts 62
expect "health names the bastion" matches 'the bastion' condition "$SECOND" ClusterHealthy message
use_provisioning "$SECOND"
use_provisioning "$FIRST"
