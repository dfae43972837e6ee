# shellcheck shell=bash
# Three control planes and a worker, known by their DHCP leases. They take only a password, for a user with sudo, on
# another port. The worker has sudo-rs. Then the first control plane loses power.

operator_reads_leases yes
start_hosts --password 30 31 32
start_hosts --password --kind sudo-rs 33
ssh_secret ssh-password "password=$BPA_LAB_STATE/password"
provision "$NAME" "{masters: $(nodes master-1=30 master-2=31 master-3=32), workers: $(nodes worker-1=33),
  ssh: {secretName: \"ssh-password\", user: \"$SUDO_USER_NAME\", port: $SUDO_SSH_PORT}}"
verify
expect "the addresses came from the leases" equals "lease lease lease lease" field "$NAME" '{.status.nodes[*].source}'
never_leaks "the password" "$(<"$BPA_LAB_STATE/password")"

say "Cutting the power of master-1"
stop_hosts 30
server() { guest "$NAME" config view -o 'jsonpath={.clusters[0].cluster.server}'; }
expect "the kubeconfig moves to a live control plane" \
  matches "^https://($(host_address 31)|$(host_address 32)):6443$" server
verify master-1
expect "status shows which node is down" equals "false true true true" field "$NAME" '{.status.nodes[*].ready}'
expect "the cluster is reported unhealthy" equals False condition "$NAME" ClusterHealthy status
expect "the loss started no Job" equals Succeeded field "$NAME" '{.status.runs[*].result}'
