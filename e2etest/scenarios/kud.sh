# shellcheck shell=bash
# The KUD Job on the real kubelet. Its image is a stand-in (lab/kud) that checks KUD's contract and installs with kubeadm.

operator_reads_leases yes
start_hosts 40 41 42
quietly kubectl apply -f - <<YAML
apiVersion: v1
kind: ConfigMap
metadata: {name: kud-installer, labels: {lab: $NAME}}
data: {KUBERNETES: "$KUBERNETES", BINARY_MIRROR: "$BINARY_MIRROR", IMAGE_MIRROR: "$IMAGE_MIRROR"}
YAML
provision "$NAME" "{installer: null, vars: null, masters: $(nodes master-1=40), workers: $(nodes worker-1=41),
  PodSubnet: \"172.21.64.0/18\", KUDPlugins: [\"onap4k8s\", \"nfd\"]}"
verify

expect "the Job has the original's name" equals "kud-$NAME" field "$NAME" '{.status.runs[*].job}'
expect "the Job is on the host network" equals true kubectl get job "kud-$NAME" -o 'jsonpath={.spec.template.spec.hostNetwork}'
expect "the plugins reached the installer, and its folder is on the host" \
  equals "onap4k8s nfd" on_host 0 cat "/opt/kud/multi-cluster/$NAME/plugins"
expect "the pod subnet took effect" equals 172.21.64.0/24 guest "$NAME" get node master-1 -o 'jsonpath={.spec.podCIDR}'

say "Adding a worker"
edit "{workers: $(nodes worker-1=41 worker-2=42)}"
verify
expect_nodes "master-1 worker-1 worker-2"
expect "the plugin that cannot run twice was left out" equals nfd on_host 0 cat "/opt/kud/multi-cluster/$NAME/plugins"
