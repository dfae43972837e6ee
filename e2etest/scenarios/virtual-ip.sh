# shellcheck shell=bash
# A virtual IP is added to three running masters, follows a ready API server, and is dropped again.

# The address is below the DHCP range.
readonly MASTERS=(64 65 66) VIRTUAL_IP=${LAB_ADDRESS%.*}.5

server() { guest "$NAME" config view -o 'jsonpath={.clusters[0].cluster.server}'; }

holders() {
  local n
  for n in $(scenario_hosts); do
    if on_host "$n" ip -o address 2>/dev/null | grep -qF " $VIRTUAL_IP/"; then echo "$n"; fi
  done | xargs
}

# With the published kubeconfig, so the certificate has to name the address.
answers() { kubectl --kubeconfig "$SCRATCH/virtual.conf" --request-timeout=1s get --raw /version; }

peers_of() { on_host "$1" sed -n '/unicast_peer/,/}/p' /run/bpa-virtual-ip/keepalived.conf | grep -cE '[0-9]'; }

operator_reads_leases yes
start_hosts --kind keepalived "${MASTERS[@]}"
provision "$NAME" "{masters: $(nodes master-64=64 master-65=65 master-66=66)}"
await_reason "$NAME" Installed

edit "{virtualIP: \"$(host_address 0)\"}"
expect "a leased address is refused" matches "gives it to $(host_mac 0)" condition "$NAME" Ready message
edit "{virtualIP: \"$LAB_ADDRESS\"}"
expect_failure "so is one that answers" 'another machine already answers'
edit '{virtualIP: "10.77.1.5"}'
expect_failure "and one outside the network" 'lies outside its network 10.77.0.0/24'

edit "{virtualIP: \"$VIRTUAL_IP\"}"
kill_run_when "the second master's share" on_host 65 test -e /etc/bpa/virtual-ip.json
await_reason "$NAME" Installed
expect "the kubeconfig names the address" equals "https://$VIRTUAL_IP:6443" server
expect "one master holds it" matches '^6[456]$' holders
kubeconfig_of "$NAME" >"$SCRATCH/virtual.conf"

say "Freezing the holder's API server"
holder=$(holders)
api_server=$(on_host "$holder" pidof kube-apiserver)
on_host "$holder" sh -c "kill -STOP $api_server"
expect "the address leaves it" matches "^6[^${holder#6}]$" holders
on_host "$holder" sh -c "kill -CONT $api_server"
expect "the API answers there" answers

holder=$(holders)
mapfile -t living < <(printf '%s\n' "${MASTERS[@]}" | grep -vx "$holder")
start_keeper "master-${living[0]}"
say "Cutting the power of master-$holder"
cut=${EPOCHREALTIME/./}
stop_hosts "$holder"
AWAIT_INTERVAL=0.1 await 30 "the address to answer" answers
silence=$(((${EPOCHREALTIME/./} - cut) / 1000))
((silence <= 10000)) || die "the address was silent for $silence ms"
say "ok: the address answers after $silence ms"
verify "master-$holder"
expect "the kubeconfig still names it" equals "https://$VIRTUAL_IP:6443" server

say "Removing the dead master"
edit "{masters: $(nodes "master-${living[0]}=${living[0]}" "master-${living[1]}=${living[1]}"),
  ungracefulRemovals: [\"master-$holder\"], requireApproval: \"Never\"}"
await_reason "$NAME" Installed
for n in "${living[@]}"; do expect "host $n has one peer left" equals 1 peers_of "$n"; done
expect "one master still holds the address" matches '^6[456]$' holders

say "Dropping the address"
edit '{virtualIP: null}'
await_reason "$NAME" Installed
expect "no master holds it" equals "" holders
expect "the kubeconfig names a master again" not equals "https://$VIRTUAL_IP:6443" server
expect "the cluster answers there" guest "$NAME" get --raw /readyz
expect_data_kept
