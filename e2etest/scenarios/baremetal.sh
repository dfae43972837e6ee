# shellcheck shell=bash
# One control plane and one worker, known only as BareMetalHosts, with subnets of the user's choice.

consumers() { kubectl get baremetalhosts -l "lab=$NAME" -o 'jsonpath={.items[*].spec.consumerRef.name}'; }

operator_reads_leases no
start_hosts 10 11
provision "$NAME" "{masters: $(nodes master-1=10), workers: $(nodes worker-1=11),
  PodSubnet: \"172.21.64.0/18\", serviceSubnet: \"10.112.0.0/16\"}"
await_reason "$NAME" WaitingForHosts
bare_metal_host 10
bare_metal_host 11
verify

expect "the addresses came from the BareMetalHosts" equals "baremetalhost baremetalhost" field "$NAME" '{.status.nodes[*].source}'
expect "both hosts are claimed" equals "$NAME $NAME" consumers
expect "the address map is right" equals "{\"MASTER_master-1\":\"$(host_address 10)\",\"WORKER_worker-1\":\"$(host_address 11)\"}" \
  kubectl get configmap "$NAME-configmap" -o 'jsonpath={.data}'
expect "pods are in the pod subnet" matches '^(172\.21\.6[45]\.[0-9]+ ?)+$' \
  guest "$NAME" -n kube-system get pods -l k8s-app=kube-dns -o 'jsonpath={.items[*].status.podIP}'
expect "Services are in the service subnet" equals 10.112.0.1 guest "$NAME" get service kubernetes -o 'jsonpath={.spec.clusterIP}'
expect "the cluster is reported healthy" equals True condition "$NAME" ClusterHealthy status
expect "status follows the Nodes" matches "^true true v?$KUBERNETES v?$KUBERNETES$" \
  field "$NAME" '{.status.nodes[*].ready} {.status.nodes[*].version}'

say "Losing the kubeconfig, and the first Job that fetches it again"
refresh_pods() { kubectl get pods -l "job-name=$(field "$NAME" '{.status.runs[-1:].job}')" -o "jsonpath={.items[*].$1}"; }
# A stopped sshd keeps the run waiting until its pod is killed.
on_host 10 systemctl kill --signal=STOP --kill-who=main ssh
quietly kubectl delete secret "$NAME-kubeconfig"
expect "a refresh is under way" matches '^Succeeded Running$' field "$NAME" '{.status.runs[*].result}'
expect "its pod runs" equals Running refresh_pods status.phase
quietly kubectl delete pod "$(refresh_pods metadata.name)" --now
on_host 10 systemctl kill --signal=CONT --kill-who=main ssh
expect "the run has failed" equals "Succeeded Failed" field "$NAME" '{.status.runs[*].result}'
expect "the cluster stays Ready" equals True condition "$NAME" Ready status
bpa retry "$NAME"
expect "the second refresh succeeds" equals "Succeeded Failed Succeeded" field "$NAME" '{.status.runs[*].result}'
expect_nodes "master-1 worker-1"
never_leaks "a key or token" 'PRIVATE KEY|client-key-data|--token[ =][a-z0-9]{6}\.[a-z0-9]{16}'

delete_provisioning
expect "deleting frees the hosts" equals "" consumers
expect "deleting removes the operator's objects" equals "" kubectl get jobs,configmaps,secrets -l "cluster=$NAME" -o name
expect "deleting leaves the cluster running" on_host 10 kubectl --kubeconfig /etc/kubernetes/admin.conf get node worker-1

provision "$NAME" "{masters: $(nodes master-1=11)}"
await_reason "$NAME" AwaitingApproval
expect "no Job installs over it unasked" equals "" kubectl get jobs -l "cluster=$NAME" -o name
