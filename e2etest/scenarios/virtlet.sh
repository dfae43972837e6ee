# shellcheck shell=bash
# Hosts known as Virtlet VM pods, and an SSH key that is wrong at first, then corrected.
# No Virtlet runs here: each pod is an object that no kubelet runs, and it stands for a lab host.

operator_reads_leases no
start_hosts 20 21
virtlet_pod 20 network-status
virtlet_pod 21 networks-status
ssh-keygen -q -t ed25519 -N '' -f "$SCRATCH/wrong"
ssh_secret vm-key "id_rsa=$SCRATCH/wrong"
provision "$NAME" "{masters: $(nodes master-1=20), workers: $(nodes worker-1=21), ssh: {secretName: \"vm-key\"}}" \
  '{"cluster-type": "virtlet-vm"}'

await_reason "$NAME" InstallFailed
expect "the failure names a host and the cause" matches '(master|worker)-1.*Permission denied' condition "$NAME" Ready message
for n in 20 21; do expect "host $n is untouched" on_host $n test ! -e /etc/containerd -a ! -e /etc/kubernetes; done

ssh_secret vm-key "id_rsa=$BPA_LAB_STATE/id"
expect "a new run starts unasked" matches '^(Failed )+(Running|Succeeded)$' field "$NAME" '{.status.runs[*].result}'
verify
expect "the addresses came from the pods" equals "virtlet virtlet" field "$NAME" '{.status.nodes[*].source}'
