# shellcheck shell=bash
# Builds what is slow and reusable: a Debian base image, the hosts' file system, and the content of the mirrors.
# Only this and on-demand.sh use the machine's network.

BASE_IMAGE=localhost/lab-base
# No release of Kubernetes names it: an upgrade passes through it on the way to etcd 3.6.
ETCD_STEP=etcd:3.5.32-0

buildah() { command buildah --root "$BPA_LAB_CACHE/buildah" --runroot "$BPA_LAB_CACHE/buildah-run" "$@"; }

# build_image ARG...: the limits are low, since raising one takes a capability that root may lack.
build_image() {
  quietly buildah build --layers --pull-never --isolation chroot --build-arg "BASE=$BASE_IMAGE" \
    --ulimit nofile=4096 --ulimit nproc=4096 "$@"
}

# bootstrap_base SUITE: makes $BASE_IMAGE.
bootstrap_base() {
  local mirror container archive=$BPA_LAB_CACHE/base.tar
  buildah inspect --type image $BASE_IMAGE &>/dev/null && return
  say "Bootstrapping Debian $1"
  mirror=$("$REPO/scripts/tools.sh" --debian-mirror)
  # shellcheck disable=SC2016 # mmdebstrap gives the hook its $1
  quietly mmdebstrap --mode=root --variant=minbase --aptopt='Acquire::Languages "none"' --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
    --customize-hook='rm -f "$1/etc/resolv.conf" "$1/etc/hostname"' "$1" "$archive" "deb $mirror $1 main"
  container=$(buildah from scratch)
  quietly buildah add "$container" "$archive" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  quietly buildah commit --rm "$container" $BASE_IMAGE
  rm "$archive"
}

# export_image IMAGE PATH DESTINATION
export_image() {
  local container
  container=$(buildah from --pull-never "$1")
  cp -a "$(buildah mount "$container")$2" "$3"
  quietly buildah rm "$container"
}

# export_repository IMAGE DESTINATION: the image's /packages, as an apt repository.
export_repository() {
  export_image "$1" /packages "$2"
  (cd "$2" && apt-ftparchive -qq packages . >Packages && apt-ftparchive -qq release . >../Release && mv ../Release .)
}

# prepare_debian NAME DESTINATION: a host's file system on $BASE_IMAGE, and the apt repository NAME.
prepare_debian() {
  say "Building the file system and the apt repository of $1"
  build_image --target host -t "lab-$1" "$LAB/host"
  build_image --target packages -t lab-packages "$LAB/host"
  export_image "lab-$1" /. "$2"
  rm -rf "$PREPARED/files/apt/$1"
  export_repository lab-packages "$PREPARED/files/apt/$1"
}

prepare_binaries() {
  local version program dir
  for version in $KUBERNETES $KUBERNETES_PREVIOUS; do
    dir=$PREPARED/files/release/v$version/bin/linux/$(dpkg --print-architecture)
    mkdir -p "$dir"
    for program in kubeadm kubelet kubectl; do
      ln -s "$BPA_TOOLS/kubernetes/$version/bin/$program" "$dir/"
      sha256sum <"$dir/$program" | head -c 64 >"$dir/$program.sha256"
    done
  done
}

# serve_registry ADDRESS
serve_registry() {
  exec docker-registry serve /dev/stdin <<YAML
version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: "$PREPARED/registry"}}
http: {addr: "$1", secret: lab}
YAML
}

# publish NAME:TAG VERSION: an image that stands for registry.k8s.io/NAME:TAG of that Kubernetes release.
publish() {
  local container file program=${1%:*}
  program=${program##*/}
  container=$(buildah from --pull-never lab-runtime)
  case $program in
    kube-*) quietly buildah copy "$container" "$BPA_TOOLS/kubernetes/$2/bin/$program" /usr/local/bin/ ;;
    etcd | coredns)
      file=$BPA_TOOLS/bin/$program
      [[ $program != etcd || $2 != "$KUBERNETES" ]] || file+=-newest
      quietly buildah copy "$container" "$(realpath "$file")" "/opt/$program"
      quietly buildah copy "$container" "$LAB/images/$program.sh" "/usr/local/bin/$program"
      ;;&
    etcd)
      quietly buildah copy "$container" "$(realpath "$BPA_TOOLS/bin/etcdctl")" /usr/local/bin/
      # Kubernetes' images of etcd 3.5 lack it.
      [[ $1 == etcd:3.5.* ]] || quietly buildah copy "$container" "$(realpath "$BPA_TOOLS/bin/etcdutl")" /usr/local/bin/
      ;;
    coredns) buildah config --entrypoint '["coredns"]' "$container" ;;
    pause)
      quietly buildah copy "$container" "$LAB/images/pause.sh" /pause
      buildah config --entrypoint '["/pause"]' "$container"
      ;;
  esac
  quietly buildah commit --rm --disable-compression=false --tls-verify=false "$container" "docker://127.0.0.1:5000/$1"
}

# Runs in namespaces of its own, which take the registry with them when they end.
fill_registry() {
  local version image images
  ip link set lo up
  serve_registry 127.0.0.1:5000 &>/dev/null &
  await 60 "the registry" curl -fsS --noproxy '*' http://127.0.0.1:5000/v2/
  for version in $KUBERNETES $KUBERNETES_PREVIOUS; do
    images=$("$BPA_TOOLS/kubernetes/$version/bin/kubeadm" config images list --kubernetes-version "v$version" 2>/dev/null)
    for image in $images; do publish "${image#*/}" "$version"; done
  done
  publish $ETCD_STEP "$KUBERNETES"
  publish busybox:lab "$KUBERNETES"
}

prepare_images() {
  say "Building the images of Kubernetes $KUBERNETES and $KUBERNETES_PREVIOUS"
  build_image --build-context "tools=$(dirname "$(realpath "$BPA_TOOLS/bin/busybox")")" -t lab-runtime "$LAB/images"
  unshare --net --pid --fork --kill-child --mount-proc "$REPO/e2etest/lab.sh" call fill_registry
}

prepare_cache() {
  [[ -e $PREPARED/complete ]] && return
  rm -rf "$PREPARED"
  mkdir -p "$PREPARED/files/apt"
  bootstrap_base bookworm
  prepare_debian debian12 "$PREPARED/host"
  prepare_binaries
  prepare_images
  touch "$PREPARED/complete"
}

# building FUNCTION ARG...: one builder at a time, in a mount namespace that keeps buildah's mounts off the machine.
building() {
  mkdir -p "$BPA_LAB_CACHE"
  flock "$BPA_LAB_CACHE/lock" unshare --mount "$REPO/e2etest/lab.sh" call "$@"
}

prepare() {
  "$REPO/scripts/tools.sh" lab
  [[ -e $PREPARED/complete ]] || building prepare_cache
}
