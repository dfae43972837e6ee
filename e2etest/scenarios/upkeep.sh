# shellcheck shell=bash
# Settings, a new SSH key and a reboot, on three control planes and a worker. Each run is killed halfway and run again.

readonly MASTERS=(44 45 46) WORKER=47 GOOD_FLAG='{name: "audit-log-maxage", value: "7"}' SAN=api.upkeep.test

# with_settings API_SERVER_FLAGS [MORE_VARS]
with_settings() {
  provision "$NAME" "{masters: $(nodes master-1=44 master-2=45 master-3=46),
    workers: ($(nodes worker-1=$WORKER) | .[0][] += {labels: {rack: \"a\"}, taints: [{key: \"gpu\", effect: \"PreferNoSchedule\"}]}),
    registries: {\"images.test\": {mirror: \"$IMAGE_MIRROR\", secretName: \"mirror-login\"}},
    vars: (\$vars * {kubeadm_cluster_config: {apiServer: {certSANs: [\"$SAN\"], extraArgs: [$1]}},
      kubeadm_kubelet_config: {maxPods: 50}, kubeadm_proxy_config: {iptables: {syncPeriod: \"45s\"}}} * ${2:-"{}"})}"
}

pid_of() { on_host "$1" pidof "$2"; }

runs_with() { on_host "$1" grep -qaF -e "$2" "/proc/$(pid_of "$1" kube-apiserver)/cmdline"; }

serves_name() { openssl s_client -connect "$(host_address "$1"):6443" </dev/null | openssl x509 -noout -checkhost $SAN | grep 'does match'; }

opens() { ssh -n -F none -i "$2" -oIdentitiesOnly=yes -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null "root@$(host_address "$1")" true; }

boots() { xargs <"$SCRATCH/boots"; }

# A container that reboots only stops, so this is its firmware. It notes each boot, and two hosts that are down at once.
power_on_rebooted_hosts() {
  local n down
  while sleep 0.5; do
    mapfile -t down < <(runc list -f json | jq -r '.[] | select(.status == "stopped").id | ltrimstr("host")')
    ((${#down[@]} < 2)) || echo together >>"$SCRATCH/boots"
    for n in "${down[@]}"; do
      stop_hosts "$n"
      echo "$n" >>"$SCRATCH/boots"
      start_hosts "$n"
    done
  done
}

operator_reads_leases yes
start_hosts "${MASTERS[@]}" $WORKER
provision "$NAME" "{masters: $(nodes master-1=44 master-2=45 master-3=46), workers: $(nodes worker-1=$WORKER)}"
await_reason "$NAME" Installed
expect "the list shows health and version" matches "Installed +[0-9ms]+ +Healthy +$KUBERNETES" kubectl get bpa "$NAME"
etcd_pids() { for n in "${MASTERS[@]}"; do pid_of "$n" etcd; done; }
before=$(etcd_pids)

say "Applying settings of every kind"
kubectl create secret generic mirror-login --from-literal=username=me --from-literal=password=m1rror-pa55 --dry-run=client -o json |
  quietly kubectl apply -f -
with_settings "$GOOD_FLAG"
kill_run_when "the second API server's new flag" on_host 45 grep -q audit-log-maxage /etc/kubernetes/manifests/kube-apiserver.yaml
await_reason "$NAME" Installed
for n in "${MASTERS[@]}"; do
  expect "host $n runs its API server with the flag" runs_with "$n" --audit-log-maxage=7
  expect "it serves the new name" serves_name "$n"
done
expect "etcd was not restarted" equals "$before" etcd_pids
expect "every kubelet has its setting" equals "50 50 50 50" guest "$NAME" get nodes -o 'jsonpath={.items[*].status.capacity.pods}'
expect "the worker has its label and taint" equals "a gpu" guest "$NAME" get node worker-1 -o 'jsonpath={.metadata.labels.rack} {.spec.taints[*].key}'
expect "later joins and upgrades will read them" matches '(maxPods: 50.*|audit-log-maxage.*|syncPeriod: 45s.*){3}' \
  guest "$NAME" -n kube-system get configmaps kubeadm-config kubelet-config kube-proxy -o 'jsonpath={.items[*].data}'
expect "status says so" equals Applied condition "$NAME" SettingsApplied reason
quietly guest "$NAME" run mirrored --image=images.test/busybox:lab --restart=Never --command -- true
expect "a workload's image comes from the mirror" equals Succeeded guest "$NAME" get pod mirrored -o 'jsonpath={.status.phase}'
never_leaks "the mirror's login" "m1rror-pa55|$(printf me:m1rror-pa55 | base64)"

say "A flag that the API server does not know"
before=$(pid_of 45 kube-apiserver)
with_settings "$GOOD_FLAG, {name: \"no-such-flag\", value: \"1\"}"
expect_failure "it is taken back, with the server's words" 'master-1.*former settings again.*unknown flag: --no-such-flag'
expect "the first API server runs as before" runs_with 44 --audit-log-maxage=7
expect "without that flag" not runs_with 44 --no-such-flag
expect "the second was never touched" equals "$before" pid_of 45 kube-apiserver
expect "status does not call it applied" equals False condition "$NAME" SettingsApplied status

say "A flag that the kubelet does not know"
with_settings "$GOOD_FLAG" '{kubeadm_kubelet_args: {"no-such-flag": "1"}}'
expect_failure "it is taken back, with the kubelet's words" 'master-1.*former settings again.*kubelet will not start.*no-such-flag'

say "A setting with which kube-proxy does not run"
with_settings "$GOOD_FLAG" '{kubeadm_proxy_config: {mode: "ipvs", ipvs: {scheduler: "none-such"}}}'
expect_failure "it is taken back" 'kube-proxy does not run on .*former settings again'
with_settings "$GOOD_FLAG"
verify
expect "the settings are the good ones again" equals Applied condition "$NAME" SettingsApplied reason

say "Replacing the SSH key"
bpa rotate-key "$NAME"
await 60 "the rotation" matches 'replace the SSH key' field "$NAME" '{.status.runs[-1:].step}'
kill_run_when "the new key's arrival" on_host $WORKER grep -q bpa-operator /root/.ssh/authorized_keys
bpa watch "$NAME" --timeout 5m
(umask 077 && kubectl get secret "$(field "$NAME" '{.spec.ssh.secretName}')" -o 'go-template={{base64decode .data.id_rsa}}' >"$SCRATCH/new")
for n in "${MASTERS[@]}" $WORKER; do
  expect "the new key opens host $n" opens "$n" "$SCRATCH/new"
  expect "the former does not" not opens "$n" "$BPA_LAB_STATE/id"
done

say "Rebooting"
power_on_rebooted_hosts &
firmware=$!
bpa reboot "$NAME"
kill_run_when "the second master's reboot" matches 45 boots
bpa watch "$NAME" --healthy --timeout 15m
kill $firmware
expect "each host has booted once, in turn" equals "44 45 46 47" boots
expect_none_cordoned
verify

say "Cutting the power of the whole site"
stop_hosts "${MASTERS[@]}" $WORKER
expect "the list shows it" matches Unreachable kubectl get bpa "$NAME"
expect "an Event tells of it" matches 'ClusterHealthy is False' kubectl get events --field-selector "reason=Unreachable,involvedObject.name=$NAME"
