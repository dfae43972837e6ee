# shellcheck shell=sh disable=SC2154
# Runs playbooks in Kubespray's image, in order, until one fails. Follows prelude.sh.
# Arguments: OPERATION VARIABLES RUN..., where VARIABLES go to every run, and each RUN is one argument of these words:
#   check|change INVENTORY PLAYBOOK [OPTION...]
[ -f cluster.yml ] || fail "the Kubespray image has no cluster.yml in its working directory, $PWD"

# Our callback plugin writes the step and the outcome, and keeps the results of tasks out of the log.
export ANSIBLE_CALLBACK_PLUGINS="$BPA_CONFIG" ANSIBLE_STDOUT_CALLBACK=bpa ANSIBLE_CALLBACKS_ENABLED=bpa
export BPA_OUT BPA_OUTCOME="$work/outcome" BPA_STEPS="$BPA_CONFIG/bpa.json"
export ANSIBLE_CONFIG="$PWD/ansible.cfg" ANSIBLE_LOCAL_TEMP="$work/ansible" ANSIBLE_CACHE_PLUGIN_CONNECTION="$work/facts"
# Downloads show their results, and a host would otherwise write their URLs and logins to its own log.
export ANSIBLE_NO_TARGET_SYSLOG=true
variables=$2
shift 2
has_changed=

run_playbook() {
    [ "$1" = check ] || has_changed=yes
    inventory="$BPA_CONFIG/$2" name=$3 playbook=$3
    shift 3
    [ ! -f "$BPA_CONFIG/$name" ] || playbook="$BPA_CONFIG/$name"
    echo "ansible-playbook --inventory $inventory $playbook $*"
    : >"$BPA_OUTCOME"
    status=0
    # Both folders would be beside the inventory, which is read-only.
    supervise ansible-playbook --become --inventory "$inventory" --extra-vars "$variables" \
        --extra-vars "artifacts_dir='$work/artifacts' credentials_dir='$work/credentials'" "$@" "$playbook" || status=$?
    [ ! -s "$work/artifacts/admin.conf" ] || publish kubeconfig <"$work/artifacts/admin.conf"
    [ "$status" -ne 0 ] || return 0

    [ "$status" -ne "$untouched" ] || status=1
    [ -n "$has_changed" ] || status=$untouched
    outcome=$(cat "$BPA_OUTCOME")
    fail "${outcome:-$name failed outside any task; see the log of the Job}" "$status"
}

for run in "$@"; do
    set -f
    # shellcheck disable=SC2086
    set -- $run
    set +f
    run_playbook "$@"
done
