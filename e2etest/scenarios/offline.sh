# shellcheck shell=bash
# An install, a chart and an upgrade from a bundle alone. Only apt's repository stays up.

bundle=$SCRATCH/bundle
OWN_REGISTRY=127.0.0.1:5060
OWN_VERSION=$("$BPA" --version | cut -d' ' -f2)

# The kernel ends these with the scenario, however that ends.
in_background() { setpriv --pdeathsig KILL "$@" & }

answers() { curl -fsS -o /dev/null "$@"; }
has_binaries() { answers "$BINARY_MIRROR/release/v$KUBERNETES/bin/linux/$(dpkg --print-architecture)/kubelet.sha256"; }
has_images() { answers "$IMAGE_MIRROR/v2/pause/tags/list"; }

say "Publishing the operator's images and a chart"
jq -n --arg root "$SCRATCH/registry" --arg address $OWN_REGISTRY \
  '{version: "0.1", storage: {filesystem: {rootdirectory: $root}}, http: {addr: $address}}' >"$SCRATCH/registry.json"
in_background docker-registry serve "$SCRATCH/registry.json" &>/dev/null
own_registry=$!
await 60 "the registry" answers http://$OWN_REGISTRY/v2/
for image in bpa-{operator,installer}:"$OWN_VERSION"; do
  quietly building buildah push --tls-verify=false --compression-level 1 "$image" "docker://$OWN_REGISTRY/$image"
done
mkdir -p "$SCRATCH/web/templates"
echo '{apiVersion: v2, name: web, version: 1.0.0}' >"$SCRATCH/web/Chart.yaml"
cat >"$SCRATCH/web/templates/web.yaml" <<'YAML'
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: web, image: "{{ .Values.image }}", imagePullPolicy: Always, command: [sleep, 1d]}]
YAML
quietly helm package "$SCRATCH/web" --destination "$SCRATCH"
quietly helm push "$SCRATCH/web-1.0.0.tgz" oci://$OWN_REGISTRY/charts --plain-http

jq -n --arg name "$NAME" --arg version "$KUBERNETES_PREVIOUS" --argjson vars "$LAB_VARS" '{
  apiVersion: "bpa.akraino.org/v1alpha1", kind: "Provisioning", metadata: {name: $name},
  spec: {
    installer: "kubeadm", kubernetesVersion: $version, vars: $vars, mirrors: "bundle",
    masters: '"$(nodes master-1=60)"', workers: '"$(nodes worker-1=61)"',
    addons: [{name: "web", helm: {chart: "oci://own.test/charts/web", version: "1.0.0", values: {image: "images.test/busybox:lab"}}}]
  }}' >"$SCRATCH/site.json"
create=("$BPA" bundle create "$bundle" -f "$SCRATCH/site.json" --kubernetes-version "$KUBERNETES" --arch "$(dpkg --print-architecture)"
  --image "$VERIFY_IMAGE" --operator-image "own.test/bpa-operator:$OWN_VERSION" --kubeadm-image "own.test/bpa-installer:$OWN_VERSION"
  --binary-mirror "$BINARY_MIRROR" --image-mirror "$IMAGE_MIRROR"
  --registry-mirror "images.test=$IMAGE_MIRROR" --registry-mirror "own.test=http://$OWN_REGISTRY")

# A whole layer also stays among the partial ones for a moment, until it has been checked.
has_part_of_a_layer() {
  find "$bundle/partial" -size +1M -size -10M -exec sha256sum {} + | grep -vE '^([0-9a-f]{64}) .*/\1$'
}

# stop_within_a_layer PID: stops it for each look, so that what is seen is what it leaves.
stop_within_a_layer() {
  kill -STOP "$1" || return
  grep -q '^image ' "$SCRATCH/create.log" && has_part_of_a_layer && return
  kill -CONT "$1"
  return 1
}

say "Making the bundle"
in_background "${create[@]}" &>"$SCRATCH/create.log"
creator=$!
AWAIT_INTERVAL=0.01 await 120 "a layer to be on its way" stop_within_a_layer $creator
kill -KILL $creator
wait $creator 2>/dev/null || true
expect "the killed run leaves no bundle" not "$BPA" bundle verify "$bundle"
"${create[@]}" 2>"$SCRATCH/create.log" || die "$(<"$SCRATCH/create.log")"
expect "the next run goes on within the layer" grep -q resuming "$SCRATCH/create.log"
"$BPA" bundle verify "$bundle"
quietly unshare --mount --wd "$SCRATCH" buildah --root "$SCRATCH/buildah" --runroot "$SCRATCH/buildah-run" --storage-driver vfs \
  pull "oci:bundle:$VERIFY_IMAGE"
say "ok: buildah reads the layout"

say "Turning the mirrors off"
kill $own_registry
mirrors_off
expect "the lab has no binaries" not has_binaries
expect "the lab has no images" not has_images
# By its address, since the add-on's Job is a pod, which does not know the lab's name.
served=$LAB_ADDRESS:${BUNDLE_MIRROR##*:}
in_background "$BPA" bundle serve "$bundle" --listen "$served" --url "http://$served" >"$SCRATCH/settings.yaml"
server=$!
expect "the bundle is served" answers "$BUNDLE_MIRROR/v2/"

say "Installing Kubernetes $KUBERNETES_PREVIOUS on 1+1 nodes, with the settings that the server printed"
operator_reads_leases yes
start_hosts 60 61
kubectl patch --local -f "$SCRATCH/site.json" --type=merge --patch-file "$SCRATCH/settings.yaml" -o json | quietly kubectl apply -f -
await_reason "$NAME" Installed
chart_runs() { guest "$NAME" rollout status deployment/web --timeout=20s; }
expect "the chart's pod runs" chart_runs
for n in 60 61; do expect "host $n runs kubelet $KUBERNETES_PREVIOUS" equals "Kubernetes v$KUBERNETES_PREVIOUS" running_kubelet $n; done

say "Upgrading to $KUBERNETES"
edit "{kubernetesVersion: \"$KUBERNETES\"}"
verify
for n in 60 61; do expect "host $n runs kubelet $KUBERNETES" equals "Kubernetes v$KUBERNETES" running_kubelet $n; done
expect "etcd's step came from the bundle" matches "$ETCD_STEP" on_host 60 ctr -n k8s.io images list -q
expect "the chart's pod still runs" chart_runs

say "Loading the operator's images into a node, as docs/offline.md does"
for image in bpa-{operator,installer}:"$OWN_VERSION"; do
  quietly on_host 61 ctr -n k8s.io images pull --plain-http "$served/own.test/$image"
  quietly on_host 61 ctr -n k8s.io images tag "$served/own.test/$image" "own.test/$image"
done
quietly guest "$NAME" run own --restart=Never --image-pull-policy=Never --image="own.test/bpa-operator:$OWN_VERSION" -- --version
expect "the operator's image runs there" equals "bpa $OWN_VERSION" guest "$NAME" logs own

kill $server
mirrors_on
expect "the lab has its binaries again" has_binaries
expect "the lab has its images again" has_images
