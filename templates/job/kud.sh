# shellcheck shell=sh disable=SC2154
# Runs KUD's installer. Follows prelude.sh. Arguments: --cluster NAME [--network CIDR] [--plugins A B ...]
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

# The folder outlives clusters, so a kubeconfig that this run did not write may be another's.
kubeconfig="$folder/artifacts/admin.conf"
stamp() { stat -c '%i %z' "$kubeconfig" 2>/dev/null || true; }
stamp_before=$(stamp)
hand_over() {
    [ ! -s "$kubeconfig" ] || [ "$(stamp)" = "$stamp_before" ] || publish kubeconfig <"$kubeconfig"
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

# The last task that failed and was not ignored, without anything that looks like a credential.
last_failure() {
    awk '
        /^(TASK|RUNNING HANDLER) \[/ { task = $0; sub(/^[^[]*\[/, "", task); sub(/\][ *]*$/, "", task) }
        /^(fatal|failed): \[/ {
            host = substr($2, 2); sub(/\].*/, "", host)
            message = "it failed"
            if (match($0, /"msg": "([^"\\]|\\.)*"/)) message = substr($0, RSTART + 8, RLENGTH - 9)
            secret = ENVIRON["ANSIBLE_BECOME_PASS"]
            if (secret != "" && index(message, secret)) message = "the message holds the password; see the log"
            earlier = found
            found = "host " host ", task \"" task "\": " message
        }
        /^\.\.\.ignoring/ { found = earlier }
        END { print found }' "$work/log" |
        sed -E 's/[a-z0-9]{6}\.[a-z0-9]{16}|[A-Za-z0-9+=]{40,}/[hidden]/g; s/-----BEGIN.*/[hidden]/'
}

step "Installing Kubernetes"
mkfifo "$work/output"
follow_log <"$work/output" &
follower=$!
run_installer() { exec ./installer "$@" >"$work/output"; }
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
