# shellcheck shell=sh disable=SC2154
# Runs one playbook of installer/, the image's working directory. Follows prelude.sh. Arguments: STEP JSON
case ${1-} in
install | add | remove | roles | upgrade | reset | software) ;;
*) fail "unknown step '${1-}'" ;;
esac
[ -f "$1.yml" ] || fail "the installer image has no $1.yml in its working directory, $PWD"

# The callback plugin writes the step, the outcome as the termination log takes it, and a mark before the first change.
export BPA_OUT BPA_OUTCOME="$work/outcome" BPA_LEFT_OUT="$work/left-out" BPA_TOUCHED="$work/touched" BPA_STEP="$1"
export ANSIBLE_CONFIG="$PWD/ansible.cfg" ANSIBLE_LOCAL_TEMP="$work/ansible"
variables=${2-}
status=0
supervise ansible-playbook -i "$BPA_CONFIG/hosts.ini" --limit "@$work/reached" \
    --extra-vars "${variables:-"{}"}" "$1.yml" || status=$?
[ "$status" -eq 0 ] || [ -e "$BPA_TOUCHED" ] || status=$untouched

if [ -s "$BPA_OUTCOME" ] && [ "$1" = software ]; then
    cat "$BPA_OUTCOME" >"$BPA_TERMINATION_LOG"
    [ "$status" -ne 0 ] || [ ! -s "$BPA_LEFT_OUT" ] || status=4
elif [ -s "$BPA_OUTCOME" ] && [ "$status" -ne 0 ]; then
    fail "$(cat "$BPA_OUTCOME")" "$status"
elif [ "$status" -ne 0 ]; then
    fail "Ansible failed outside any task; see the log of the Job" "$status"
fi
exit "$status"
