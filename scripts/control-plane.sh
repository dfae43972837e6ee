#!/usr/bin/env bash
# Runs a throw-away control plane on loopback: etcd, kube-apiserver with RBAC, and kube-controller-manager.
# It has deploy/ and the Metal3 CRDs installed, and no scheduler or kubelet, so no pod ever starts.
#
# Usage: control-plane.sh [--without-metal3] [--without-deploy] [--without-controllers]
#
# Once ready, it prints a folder that holds admin.conf, operator.conf for the ServiceAccount of deploy/, and
# audit.jsonl with every request made under that account.
# It stops and removes that folder when its standard input closes, so it cannot outlive a caller that was killed.
# The line `restart` there kills the API server, starts it again, and is answered once that is ready.
# BPA_TEST_KUBERNETES names a folder with the servers of another release.
# BPA_TEST_CRDS names a folder of real CRDs to install in place of the minimal ones in scripts/crds.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

readonly START_SECONDS=300
readonly CONTROLLERS=job,garbagecollector,namespace,serviceaccount,root-ca-cert-publisher,ttl-after-finished,clusterrole-aggregation,deployment,replicaset

crds=$(realpath "${BPA_TEST_CRDS:-$root/scripts/crds}")
deploy=$root/deploy controllers=$CONTROLLERS
for option; do
  case $option in
    --without-metal3) crds= ;;
    --without-deploy) deploy= ;;
    --without-controllers) controllers= ;;
    *) die "usage: control-plane.sh [--without-metal3] [--without-deploy] [--without-controllers]" ;;
  esac
done
if [[ -n ${BPA_TEST_KUBERNETES:-} ]]; then
  [[ -x $BPA_TEST_KUBERNETES/kube-apiserver ]] || die "$BPA_TEST_KUBERNETES has no kube-apiserver"
  PATH=$BPA_TEST_KUBERNETES:$PATH
fi
require etcd kube-apiserver kube-controller-manager kubectl openssl setpriv

dir=$(mktemp -d -t bpa-control-plane.XXXXXX)
trap 'stop_background; rm -rf "$dir"' EXIT
cd "$dir"
export KUBECONFIG=$dir/admin.conf KUBECACHEDIR=$dir/cache

# Three ports in a row, below the range that the kernel hands to outgoing connections.
free_ports() {
  local first
  while first=$((20000 + RANDOM % 4000 * 3)); do
    grep -qsE "$(printf ':(%04X|%04X|%04X) ' $first $((first + 1)) $((first + 2)))" /proc/net/tcp /proc/net/tcp6 || break
  done
  echo $first $((first + 1)) $((first + 2))
}

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$1.key"; }

# certificate NAME SUBJECT EXTENSION...
certificate() {
  new_key "$1"
  openssl req -new -key "$1.key" -subj "$2" |
    openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -days 7 -extfile <(printf '%s\n' "${@:3}") -out "$1.crt" 2>openssl.log
}

# kubeconfig NAMESPACE CREDENTIALS
kubeconfig() {
  cat <<YAML
apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: local, namespace: $1}}]
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$api_port", certificate-authority-data: $(base64 -w0 ca.crt)}}]
users: [{name: local, user: {$2}}]
YAML
}

# await COMMAND...: gives up as soon as a server has died.
await() {
  local pid
  until "$@" >await.log 2>&1; do
    for pid in "${servers[@]}"; do
      if ((SECONDS > START_SECONDS)) || ! kill -0 "$pid" 2>/dev/null; then
        tail -n 15 ./*.log >&2
        die "the control plane did not start; it was waiting for: $*"
      fi
    done
    sleep 1
  done
}

# serve PROGRAM ARG...: with an empty environment, since etcd takes settings from it and Go takes proxies.
serve() {
  background "$1.log" env -i "$(command -v "$1")" "${@:2}"
  servers+=($!)
}

servers=()
read -r api_port etcd_port peer_port < <(free_ports)
etcd_url=http://127.0.0.1:$etcd_port peer_url=http://127.0.0.1:$peer_port

new_key ca
new_key service-accounts
openssl req -new -x509 -key ca.key -subj /CN=bpa-test-ca -days 7 -out ca.crt
certificate serving /CN=kube-apiserver extendedKeyUsage=serverAuth subjectAltName=IP:127.0.0.1,DNS:localhost
certificate admin /O=system:masters/CN=admin extendedKeyUsage=clientAuth
kubeconfig default "client-certificate-data: $(base64 -w0 admin.crt), client-key-data: $(base64 -w0 admin.key)" >admin.conf

cat >audit.yaml <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: ["system:serviceaccount:bpa-system:bpa-operator"]}]
YAML

serve etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
  --listen-peer-urls "$peer_url" --initial-advertise-peer-urls "$peer_url" --initial-cluster "default=$peer_url"

# Endpoints may not hold a loopback address, hence no endpoint reconciler.
start_api_server() {
  serve kube-apiserver --etcd-servers "$etcd_url" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --secure-port "$api_port" --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --tls-cert-file serving.crt --tls-private-key-file serving.key --client-ca-file ca.crt \
    --authorization-mode RBAC --enable-admission-plugins OwnerReferencesPermissionEnforcement --allow-privileged \
    --service-account-key-file service-accounts.key --service-account-signing-key-file service-accounts.key \
    --service-account-issuer https://kubernetes.default.svc --audit-policy-file audit.yaml \
    --audit-log-path audit.jsonl --audit-log-maxsize 1000
  api_server=$((${#servers[@]} - 1))
  await kubectl get --raw /readyz
}
start_api_server

# CRDs go in before the controller manager starts, or its garbage collector would take 30 s to learn of them.
[[ -z $crds ]] || kubectl create -f "$crds" >/dev/null
[[ -z $deploy ]] || kubectl apply -k "$deploy" >/dev/null
[[ -z $crds$deploy ]] || await kubectl wait --for condition=Established crd --all

if [[ -n $deploy ]]; then
  token=$(kubectl create token bpa-operator --namespace bpa-system --duration 24h)
  kubeconfig bpa-system "token: $token" >operator.conf
fi
if [[ -n $controllers ]]; then
  serve kube-controller-manager --kubeconfig admin.conf --controllers "$controllers" --secure-port 0 --leader-elect=false \
    --root-ca-file ca.crt --kube-api-qps 200 --kube-api-burst 400 --flex-volume-plugin-dir "$dir/flex"
  await kubectl get serviceaccount default
fi

echo "$dir"
while read -r request; do
  [[ $request == restart ]] || continue
  { kill -KILL "${servers[api_server]}" && wait "${servers[api_server]}"; } 2>/dev/null || true
  unset 'servers[api_server]'
  servers=("${servers[@]}") SECONDS=0
  start_api_server
  echo restarted
done
