# shellcheck shell=sh disable=SC2154
# Runs KUD's installer. Follows prelude.sh, and finds kud.awk in $work.
# Arguments: --cluster NAME [--network CIDR] [--plugins A B ...]
folder="${BPA_KUD_ROOT:-/opt/kud/multi-cluster}/$BPA_CLUSTER"
[ -x ./installer ] || fail "the KUD image has no ./installer in its working directory, $PWD"

# Released KUD exits on --network. Its usage text comes only after side effects, so read the script.
if [ "${3-}" = --network ] && ! grep -v '^[[:space:]]*#' ./installer | grep -q -e --network; then
    cluster=$2
    shift 4
    set -- --cluster "$cluster" "$@"
fi

{ mkdir -p "$folder" && cat "$BPA_CONFIG/hosts.ini" >"$folder/hosts.ini"; } || fail "cannot write $folder/hosts.ini"

# KUD's playbooks also call ssh and rsync by themselves.
(
    umask 077
    mkdir -p "$HOME/.ssh"
    for file in "$BPA_SSH"/*; do
        [ ! -f "$file" ] || [ "${file##*/}" = password ] || cat "$file" >"$HOME/.ssh/${file##*/}"
    done
    [ ! -f "$work/key" ] || cat "$work/key" >"$HOME/.ssh/id_rsa"
    cat "$work/ssh_config" >"$HOME/.ssh/config"
)

# KUD copies the kubeconfig from its own folder to the host's only once every add-on has succeeded.
# The host's folder outlives clusters, so a kubeconfig that this run did not write may be another's.
own_copy="$PWD/inventory/$BPA_CLUSTER/artifacts/admin.conf" host_copy="$folder/artifacts/admin.conf"
stamp() { stat -c '%i %z' "$1" 2>/dev/null || true; }
own_stamp=$(stamp "$own_copy") host_stamp=$(stamp "$host_copy")
is_new() { [ -s "$1" ] && [ "$(stamp "$1")" != "$2" ]; }
hand_over() {
    if is_new "$host_copy" "$host_stamp"; then
        publish kubeconfig <"$host_copy"
    elif is_new "$own_copy" "$own_stamp"; then
        publish kubeconfig <"$own_copy"
    fi
}

follow_log() {
    tee "$work/log" | while IFS= read -r line || [ -n "$line" ]; do
        printf '%s\n' "$line"
        if [ "$line" = "Installing Kubernetes AddOns" ]; then
            hand_over
            step "Installing add-ons"
        fi
    done
}

# Why the installer failed, without anything that looks like a credential.
last_failure() {
    awk -f "$work/kud.awk" "$work/log" | sed -E 's#://[^/ ]+@#://[hidden]@#g; s/-----BEGIN.*/[hidden]/' |
        sed -E 's/[a-z0-9]{6}\.[a-z0-9]{16}|[A-Za-z0-9+=]{40,}/[hidden]/g'
}

step "Installing Kubernetes"
mkfifo "$work/output"
follow_log <"$work/output" &
follower=$!
run_installer() { exec ./installer "$@" >"$work/output" 2>&1; }
status=0
supervise run_installer "$@" || status=$?
# A process that the installer left behind may hold the pipe open.
for _ in 1 2 3 4 5 6 7 8 9 10; do
    kill -0 "$follower" 2>/dev/null || break
    sleep 0.5
done
hand_over
[ "$status" -ne 0 ] || exit 0
[ "$status" -ne "$untouched" ] || status=1
failure=$(last_failure)
fail "${failure:-the KUD installer exited with status $status; see the log of the Job}" "$status"
