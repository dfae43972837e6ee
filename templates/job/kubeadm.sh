# shellcheck shell=sh disable=SC2154
# Runs one playbook of installer/, the image's working directory. Follows prelude.sh. Arguments: OPERATION VARIABLES
[ -f "$1.yml" ] || fail "the installer image has no $1.yml in its working directory, $PWD; use the image of the operator's release"

# The callback plugin writes the step, each host's result, the failures in words, and a mark before the first change.
export BPA_OUT BPA_OUTCOME="$work/outcome" BPA_LEFT_OUT="$work/left-out" BPA_TOUCHED="$work/touched"
export ANSIBLE_CONFIG="$PWD/ansible.cfg" ANSIBLE_LOCAL_TEMP="$work/ansible"
status=0
supervise ansible-playbook -i "$BPA_CONFIG/hosts.ini" --limit "@$work/reached" --extra-vars "$2" "$1.yml" || status=$?

if [ "$status" -ne 0 ]; then
    [ -e "$BPA_TOUCHED" ] || status=$untouched
    [ -s "$BPA_OUTCOME" ] || fail "Ansible failed outside any task; see the log of the Job" "$status"
    fail "$(cat "$BPA_OUTCOME")" "$status"
fi
# Other operations need only some of their optional hosts. Packages are missing on each that was left out.
[ "$1" != software ] || [ ! -s "$BPA_LEFT_OUT" ] || fail "$(sed 's/ /: /' "$BPA_LEFT_OUT")" 4
