# shellcheck shell=bash
# Follows a Provisioning and checks its cluster with kubectl alone, so that it works on any site.
# The Provisioning is in $NAMESPACE (default: the context's). $SCRATCH is a private folder.

VERIFY_IMAGE=${VERIFY_IMAGE:-registry.k8s.io/e2e-test-images/busybox:1.36.1-1}
VERIFY_TIMEOUT=${VERIFY_TIMEOUT:-900}

site() { kubectl ${NAMESPACE:+--namespace "$NAMESPACE"} --request-timeout=30s "$@"; }

# field NAME JSONPATH
field() { site get provisioning "$1" -o "jsonpath=$2"; }

# condition NAME TYPE FIELD
condition() { field "$1" "{.status.conditions[?(@.type=='$2')].$3}"; }

# equals EXPECTED COMMAND...
equals() {
  local actual
  actual=$("${@:2}") || return
  [[ $actual == "$1" ]] || { echo "expected '$1', got '$actual'" && return 1; }
}

kubeconfig_of() {
  local cluster
  cluster=$(field "$1" '{.status.cluster}') &&
    site get secret "$cluster-kubeconfig" -o 'go-template={{with .data.value}}{{base64decode .}}{{end}}' | grep .
}

# guest NAME ARG...: kubectl in the new cluster. The Secret is read each time, since it follows a live control plane.
guest() {
  local kubeconfig=$SCRATCH/$1.$BASHPID.conf
  kubeconfig_of "$1" >"$kubeconfig" || { echo "no kubeconfig is published for $1" >&2 && return 1; }
  kubectl --kubeconfig "$kubeconfig" --cache-dir "$SCRATCH/cache" --request-timeout=30s "${@:2}"
}

# await_reason NAME REASON: follows the Ready condition of the current spec. It gives up at once on a stalled one.
await_reason() {
  local deadline=$((SECONDS + VERIFY_TIMEOUT)) generation observed stalled reason step message now last=
  local ready="{.status.conditions[?(@.type=='Ready')]"
  while ((SECONDS < deadline)); do
    now=$(field "$1" "{.metadata.generation}|{.status.observedGeneration}|{.status.conditions[?(@.type=='Stalled')].status}|\
$ready.reason}|{.status.step}|$ready.message}") || now=
    IFS='|' read -r generation observed stalled reason step message <<<"$now"
    if [[ -n $observed && $observed == "$generation" ]]; then
      [[ "$reason: ${step:-$message}" == "$last" ]] || say "$1: $reason: ${step:-$message}"
      last="$reason: ${step:-$message}"
      [[ $reason != "$2" ]] || return 0
      [[ $stalled != True ]] || die "$1 is stalled: $message"
    fi
    sleep 2
  done
  die "waited $VERIFY_TIMEOUT s for $1 to be $2"
}

ready_nodes() {
  guest "$1" get nodes -o "jsonpath={range .items[*]}{.metadata.name} {.status.conditions[?(@.type=='Ready')].status}{'\n'}{end}" |
    sed -n 's/ True$//p' | sort
}

# web_app NAME PORT: the container of a pod that answers with its node's name.
web_app() {
  cat <<JSON
{"name": "$1", "image": "$VERIFY_IMAGE", "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
 "command": ["sh", "-c", "echo \$NODE >/tmp/index.html; exec httpd -f -p $2 -h /tmp"],
 "readinessProbe": {"tcpSocket": {"port": $2}, "periodSeconds": 2, "timeoutSeconds": 5},
 "securityContext": {"runAsUser": 65534, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
   "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}}
JSON
}

# start_probes NAME NAMESPACE NODE...: a pod on each node, and one Service in front of them all.
start_probes() {
  local node
  {
    echo "{apiVersion: v1, kind: Namespace, metadata: {name: $2, labels: {bpa.akraino.org/verifier: probes}}}"
    echo "{apiVersion: v1, kind: ServiceAccount, metadata: {name: probe, namespace: $2}}"
    echo "{apiVersion: v1, kind: Service, metadata: {name: probe, namespace: $2}, spec: {selector: {app: probe}, ports: [{port: 8080}]}}"
    for node in "${@:3}"; do
      echo "{apiVersion: v1, kind: Pod, metadata: {name: '$node', namespace: $2, labels: {app: probe}}, spec: {nodeName: '$node'," \
        "serviceAccountName: probe, terminationGracePeriodSeconds: 1, tolerations: [{operator: Exists}]," \
        "containers: [$(web_app probe 8080 | tr -d '\n')]}}"
    done
  } | sed 's/^/---\n/' | guest "$1" apply -f -
}

# hears_from_all NAME NAMESPACE FROM NODE...: the pod on FROM finds the Service by name, and gets an answer from every node.
hears_from_all() {
  # shellcheck disable=SC2016 # the pod's shell expands these
  guest "$1" -n "$2" exec "$3" -- sh -c '
    silent=" $* " failures=0
    for _ in $(seq $((20 * $#))); do
      node=$(timeout 5 wget -qO- http://probe:8080) || [ $((failures += 1)) -lt 3 ] || break
      silent=$(echo "$silent" | sed "s/ $node / /")
      [ "$silent" != " " ] || exit 0
    done
    echo "no answer from:$silent"
    exit 1' sh "${@:4}"
}

# verify_cluster NAME [DOWN...]: all nodes but those named are Ready, and DNS and a Service work between them.
verify_cluster() {
  local name=$1 namespace=bpa-verify-$RANDOM node nodes
  await_reason "$name" Installed
  mapfile -t nodes < <(field "$name" "{range .status.nodes[*]}{.name}{'\n'}{end}" | grep -vxFf <(printf '%s\n' "${@:2}") | sort)
  ((${#nodes[@]})) || die "$name has no node to check"
  await 300 "the nodes to be Ready" equals "$(printf '%s\n' "${nodes[@]}")" ready_nodes "$name"
  await 120 "the probes to be accepted" start_probes "$name" "$namespace" "${nodes[@]}"
  await 300 "the probes to start" guest "$name" -n "$namespace" wait --for=condition=Ready pods --all --timeout=20s
  for node in "${nodes[@]}"; do
    await 180 "DNS and the Service on $node" hears_from_all "$name" "$namespace" "$node" "${nodes[@]}"
  done
  # The pods go first and at once: a drain refuses pods that no controller owns.
  await 120 "the probes to end" guest "$name" -n "$namespace" delete pods --all
  await 60 "the probes' namespace to go" guest "$name" delete namespace "$namespace" --wait=false --ignore-not-found
  say "$name: nodes are Ready, and DNS and a Service work across them: ${nodes[*]}"
}

diagnose() {
  local job
  say "Diagnostics of $1"
  site get provisioning "$1" -o 'jsonpath-as-json={.status}' || return 0
  site get jobs,pods -o wide -l "cluster=$(field "$1" '{.status.cluster}')"
  job=$(field "$1" '{.status.runs[-1].job}' 2>/dev/null) && site logs "job/$job" --all-containers --tail=60 | cut -c1-1000
  site get events --sort-by=.lastTimestamp | tail -n 15
  guest "$1" get nodes,pods -A -o wide && guest "$1" get events -A --field-selector type=Warning --sort-by=.lastTimestamp | tail -n 20
}
