# shellcheck shell=bash
# Certificates that last minutes, on three control planes and a worker. They are renewed twice while the API is asked all
# the time, and once after the site has been off until every one of them, the kubelets' too, has expired.

readonly HOSTS=(50 51 52 53) LIFE=7m KUBELET_LIFE=4m

expiry() { date +%s -d "$(field "$NAME" '{.status.certificatesExpireAt}')"; }

is_past() { ((EPOCHSECONDS > $1)); }

lasts_beyond() { (($(expiry) > $1)); }

serial() { on_host "$1" cat /etc/kubernetes/pki/apiserver.crt | openssl x509 -noout -serial; }

kubelet_lasts() { on_host "$1" cat /var/lib/kubelet/pki/kubelet-client-current.pem | openssl x509 -noout -checkend 0; }

# As every client in the cluster does, through a node's own agent.
keep_asking() {
  while sleep 1; do
    on_host 53 /opt/kubectl --kubeconfig /etc/kubernetes/kubelet.conf --request-timeout=10s get node worker-1 &>/dev/null &&
      echo answered || echo unanswered
  done >"$SCRATCH/answers"
}

await_renewal() {
  await 600 "a renewal" lasts_beyond $(($1 + 180))
  await 300 "its run to end" equals "" field "$NAME" '{.status.operation}{.status.failingMaintenance}'
}

operator_reads_leases yes
start_hosts "${HOSTS[@]}"
provision "$NAME" "{masters: $(nodes master-1=50 master-2=51 master-3=52), workers: $(nodes worker-1=53),
  vars: (\$vars * {kubeadm_cluster_config: {certificateValidityPeriod: \"$LIFE\", encryptionAlgorithm: \"ECDSA-P256\",
    controllerManager: {extraArgs: [{name: \"cluster-signing-duration\", value: \"$KUBELET_LIFE\"}]},
    etcd: {local: {extraArgs: [{name: \"unsafe-no-fsync\", value: \"false\"}]}}}})}"
verify
first=$(expiry) second_master=$(serial 51)
expect "status has the authorities' expiry too" matches '^20[0-9-]+T' field "$NAME" '{.status.authoritiesExpireAt}'
on_host 50 cat /usr/local/bin/kubectl | on_host 53 install /dev/stdin /opt/kubectl
keep_asking &
asker=$!

say "Waiting for two renewals, of which the first is killed"
AWAIT_INTERVAL=0.5 await 600 "the second master's renewal" not equals "$second_master" serial 51
quietly kubectl delete pods -l "job-name=$(last_job)" --now
await_renewal "$first"
expect "it was taken up again unasked" matches '^Succeeded Failed( Succeeded)+$' field "$NAME" '{.status.runs[*].result}'
await_renewal "$(expiry)"
kill $asker
expect "the first certificates have expired" is_past "$first"
expect "the API answered all $(wc -l <"$SCRATCH/answers") times" equals answered sort -u "$SCRATCH/answers"
verify

say "Switching the site off until everything has expired"
stop_hosts "${HOSTS[@]}"
last=$(($(expiry) + 120))
await 900 "the certificates to expire" is_past $last
expect "status says so" equals Expired condition "$NAME" CertificatesValid reason
start_hosts "${HOSTS[@]}"
for n in "${HOSTS[@]}"; do not kubelet_lasts "$n" >/dev/null || die "the kubelet's certificate on host $n has not expired"; done
await_renewal $last
verify
expect "the cluster is healthy, with valid certificates" equals "Healthy Valid" \
  field "$NAME" "{.status.health} {.status.conditions[?(@.type=='CertificatesValid')].reason}"
expect "the keys are still of the kind that was asked for" on_host 50 grep -q 'BEGIN EC' /etc/kubernetes/pki/apiserver.key
never_leaks "a key" 'PRIVATE KEY|client-key-data'
