# shellcheck shell=sh
# The start of every installer Job: sets up SSH, and proves that each address is the machine we
# mean before anything changes it. The installer's own script follows in the same shell, and may
# use $work, $work/reached (names), $work/left-out (name, reason), step, publish, supervise and fail.
# It reads request.json, and leaves files in $BPA_OUT, from which the reporter makes result.json.
#
# This text is a container's command, in which Kubernetes rewrites a doubled dollar sign and a
# dollar sign before a bracketed variable name. It has to run on OpenSSH 7.6.
set -eu

: "${BPA_CONFIG:=/run/bpa/config}" "${BPA_SSH:=/.ssh}" "${BPA_OUT:=/run/bpa/out}"
: "${BPA_SSH_USER:=root}" "${BPA_SSH_PORT:=22}" "${BPA_TERMINATION_LOG:=/dev/termination-log}"
: "${BPA_NAME:=$BPA_CLUSTER}"
request="$BPA_CONFIG/request.json"
work=$(mktemp -d)
: >"$work/left-out"
child=
bastion=
# This exit status tells the operator that no host was changed.
untouched=90

# A reporter that is no sidecar ends when this pipe closes, which happens however we die.
if [ -n "${BPA_LIFELINE-}" ]; then
    mkfifo -m 644 "$BPA_OUT/.$BPA_LIFELINE"
    exec 9<>"$BPA_OUT/.$BPA_LIFELINE"
    mv "$BPA_OUT/.$BPA_LIFELINE" "$BPA_OUT/$BPA_LIFELINE"
fi

clean_up() {
    for socket in "$work"/*.sock; do
        [ ! -S "$socket" ] || ssh -F /dev/null -S "$socket" -O exit any 2>/dev/null || true
    done
    rm -rf "$work"
}
trap clean_up EXIT
stop() {
    [ -n "$child" ] || fail "the run was stopped"
    kill "$child" 2>/dev/null || true
    fail "the run was stopped" 143
}
trap stop TERM INT

# publish NAME: hands standard input to the sidecar, which must never see half a file.
publish() {
    cat >"$BPA_OUT/.$1"
    chmod 644 "$BPA_OUT/.$1"
    mv -f "$BPA_OUT/.$1" "$BPA_OUT/$1"
}

step() {
    printf '%s\n' "$1" | publish step
}

# fail MESSAGE [STATUS]: ends the run; with no STATUS, as one that changed nothing.
fail() {
    printf '%s\n' "$1" >&2
    printf '%s\n' "$1" | cat - "$work/left-out" | publish failure
    printf '%s\n' "$1" | LC_ALL=C tr -c '\n -~' ' ' | head -c 1000 >"$BPA_TERMINATION_LOG"
    exit "${2:-$untouched}"
}

# requested LIST: prints the strings of a list of the request, which has each on a line of its own.
# An image may have no JSON parser, and these strings hold no escapes but for quotes and backslashes.
requested() {
    sed -n "/^  \"$1\": \\[\$/,/^  ]/p" "$request" | sed -n 's/^    "\(.*\)",\{0,1\}$/\1/p' | sed 's/\\\(.\)/\1/g'
}

# asks FLAG: whether the request sets it.
asks() {
    grep -q "^  \"$1\": true" "$request"
}

# supervise COMMAND...: a shell runs its traps only while it waits for a background job.
supervise() {
    "$@" &
    child=$!
    wait "$child"
}

# load_key FOLDER NAME WHAT: copies a Secret's private key, if it has one, to $work/NAME.
load_key() {
    for name in id_rsa ssh-privatekey; do
        [ -s "$1/$name" ] || continue
        # A pasted key may have blank lines, spaces or a byte order mark around it, and OpenSSH takes none.
        (umask 077 && LC_ALL=C tr -cd '\n -~' <"$1/$name" | awk '/-----BEGIN/ { key = 1 } key && NF { $1 = $1; print }' >"$work/$2")
        ssh-keygen -y -P '' -f "$work/$2" >"$work/$2.public" 2>/dev/null ||
            fail "$name in $3 is not a private key, or it has a passphrase"
        methods=publickey
        break
    done
}

load_credentials() {
    methods=
    load_key "$BPA_SSH" key "the SSH Secret"
    for former in $(requested bpa_former_keys); do
        load_key "${BPA_SECRETS:-/run/bpa/secrets}/$former" former-key "Secret $former"
    done

    password=
    [ ! -s "$BPA_SSH/password" ] || password=$(tr -d '\r' <"$BPA_SSH/password" | head -n 1)
    if [ -n "$password" ]; then
        (umask 077 && printf '%s\n' "$password" >"$work/password")
        printf '#!/bin/sh\nexec cat "%s"\n' "$work/password" >"$work/askpass"
        chmod 700 "$work/askpass"
        # OpenSSH before 8.4 asks the program only when DISPLAY is set.
        export SSH_ASKPASS="$work/askpass" SSH_ASKPASS_REQUIRE=force DISPLAY=none
        export ANSIBLE_BECOME_PASS="$password"
        methods="${methods:+$methods,}password,keyboard-interactive"
    fi
    [ -n "$methods" ] || fail "the SSH Secret has none of the keys id_rsa, ssh-privatekey and password"
}

# All hosts are reached over one connection to the bastion. It has a configuration of its own, so that neither hop is
# offered the other's key or password.
open_bastion() {
    load_key "$BPA_BASTION" bastion-key "the bastion's Secret"
    printf '%s\n' "$BPA_BASTION_KEYS" | sed 's/^/bastion /' >"$work/bastion_hosts"
    cat >"$work/bastion_config" <<CONFIG
Host bastion
  HostName $BPA_BASTION_HOST
  Port $BPA_BASTION_PORT
  User "$BPA_BASTION_USER"
  IdentityFile "$work/bastion-key"
  IdentitiesOnly yes
  IdentityAgent none
  PreferredAuthentications publickey
  BatchMode yes
  HostKeyAlias bastion
  UserKnownHostsFile "$work/bastion_hosts"
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  CheckHostIP no
  UpdateHostKeys no
  ConnectTimeout 15
  ServerAliveInterval 10
  ServerAliveCountMax 6
  ControlPath "$work/bastion.sock"
  LogLevel ERROR
CONFIG
    # With a target, this is the hosts' ProxyCommand. If the connection has dropped, the lock lets only one open the next.
    cat >"$work/jump" <<'SCRIPT'
cd "${0%/*}" || exit
flock -o bastion.lock sh -c 'ssh -F bastion_config -O check bastion 2>/dev/null ||
    { rm -f bastion.sock && ssh -F bastion_config -fMN bastion 2>bastion.error; }' </dev/null >/dev/null || exit
[ -z "${1-}" ] || exec ssh -F bastion_config -W "[$1]:$2" bastion
SCRIPT
    bastion="the bastion $BPA_BASTION_HOST port $BPA_BASTION_PORT"
    for pause in 0 5 10; do
        sleep "$pause"
        ! sh "$work/jump" || return 0
        why=$(tr -d '\r' <"$work/bastion.error" | tail -n 1)
        case $why in
        *"Host key verification failed"*)
            fail "the SSH host key of $bastion is not the one pinned in its Secret; if it has a new key, put that in known_hosts there"
            ;;
        *"Permission denied"*) fail "SSH login as $BPA_BASTION_USER at $bastion was refused; check its Secret and spec.ssh.bastion ($why)" ;;
        esac
    done
    fail "$bastion is unreachable over SSH (${why:-no answer})"
}

# The connection on which a host is checked stays open, and the installer goes on using it.
common_ssh_config() {
    cat <<CONFIG
Host *
  User "$BPA_SSH_USER"
  Port $BPA_SSH_PORT
  IdentityFile "$work/key"
  IdentitiesOnly yes
  IdentityAgent none
  PreferredAuthentications $methods
  NumberOfPasswordPrompts 1
  UserKnownHostsFile "$work/known_hosts"
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  CheckHostIP no
  HashKnownHosts no
  UpdateHostKeys no
  ConnectTimeout 10
  ServerAliveInterval 10
  ServerAliveCountMax 6
  ControlMaster auto
  ControlPersist 30m
  LogLevel ERROR
CONFIG
    [ ! -e "$work/former-key" ] || echo "  IdentityFile \"$work/former-key\""
    [ -z "$bastion" ] || echo "  ProxyCommand sh '$work/jump' %h %p"
}

# check_host NAME ADDRESS MAC NEED: leaves NAME.passed, NAME.absent or NAME.refused in $work/check.
check_host() {
    at="$work/check/$1"
    alias=$(printf %s "$3" | tr -cd '0-9a-fA-F' | tr A-F a-f)
    printf 'Host %s\n  HostKeyAlias %s\n  ControlPath "%s"\n' "$2" "$alias" "$work/$alias.sock" >"$at.block"
    common_ssh_config | cat "$at.block" - >"$at.config"
    # accept-new alone would let a pinned host come back with a key of another type.
    strict=yes
    grep -s "^$alias " "$BPA_CONFIG/known_hosts" >"$at.keys" || strict=accept-new

    # A bond gives its members one address, so their permanent ones count too.
    list_macs='cat /sys/class/net/*/address /sys/class/net/*/bonding_slave/perm_hwaddr; PATH=/sbin:/usr/sbin:/bin:/usr/bin ip -o link; true'
    # A machine that has only just been made has yet to boot, and to install our key.
    case $4 in
    booting) patience=900 most_denials=60 ;;
    required) patience=25 most_denials=2 ;;
    *) patience=3 most_denials=2 ;;
    esac
    deadline=$(($(date +%s) + patience))
    denials=0
    while :; do
        status=0
        timeout 20 ssh -n -F "$at.config" -o "UserKnownHostsFile=\"$at.keys\"" -o "StrictHostKeyChecking=$strict" \
            -- "$2" "sh -c '$list_macs' 2>/dev/null" >"$at.macs" 2>"$at.error" || status=$?
        if [ "$status" -eq 0 ] && grep -Eq '([0-9a-fA-F]{2}:){5}' "$at.macs"; then break; fi
        if grep -q 'Host key verification failed' "$at.error"; then
            echo "the SSH host key at $2 is not the one pinned for $3. Check that the address is still this machine's, and run \`bpa retry $BPA_NAME --forget-host-key $1\` if the machine was reinstalled" >"$at.refused"
            return
        fi
        why=$(tr -d '\r' <"$at.error" | tail -n 1)
        # A new machine may still be installing its keys, but many tries would lock the account.
        case $status:$why in
        255:*"Permission denied"*)
            denials=$((denials + 1))
            problem="SSH login as $BPA_SSH_USER at $2 was refused; check the SSH Secret and spec.ssh ($why)"
            ;;
        255:* | 124:*)
            problem="unreachable over SSH at $2 port $BPA_SSH_PORT${bastion:+ from $bastion, which must allow TCP forwarding there} (${why:-no answer})"
            ;;
        *)
            # Cloud images take root's key, and only say whom to log in as.
            denials=$((denials + 1))
            said=$(cat "$at.macs" "$at.error" | LC_ALL=C tr -cs '!-~' ' ' | head -c 200 | sed 's/^ //; s/ $//')
            problem="$2 lets $BPA_SSH_USER in over SSH, but does not run our command; check spec.ssh.user (status $status: ${said:-no output})"
            ;;
        esac
        if [ "$denials" -ge "$most_denials" ] || [ "$(date +%s)" -ge "$deadline" ]; then
            printf '%s\n' "$problem" >"$at.absent"
            return
        fi
        sleep $((denials ? 5 : 2))
    done

    if tr -s ' \t\r' '\n' <"$at.macs" | tr -d : | grep -qix "$alias"; then
        : >"$at.passed"
    else
        echo "the machine at $2 does not have the MAC $3, so nothing was changed" >"$at.refused"
    fi
}

# Only hosts that passed get into the SSH configuration, so no other can pass the key check later.
check_hosts() {
    mkdir "$work/check"
    requested bpa_hosts >"$work/hosts"
    while read -r name address mac need; do
        check_host "$name" "$address" "$mac" "$need" &
    done <"$work/hosts"
    wait

    for file in ssh_config known_hosts reached problems; do : >"$work/$file"; done
    while read -r name address mac need; do
        at="$work/check/$name"
        why=$(cat "$at.refused" "$at.absent" 2>/dev/null || true)
        if [ -e "$at.passed" ]; then
            cat "$at.block" >>"$work/ssh_config"
            cat "$at.keys" >>"$work/known_hosts"
            echo "$name" >>"$work/reached"
        elif [ "$need" = optional ] && { [ -e "$at.absent" ] || asks bpa_skips_strangers; }; then
            printf '%s %s\n' "$name" "$why" | tee -a "$work/left-out"
        else
            printf 'host %s, task "Check hosts": %s\n' "$name" "${why:-the check did not finish}" >>"$work/problems"
        fi
    done <"$work/hosts"
    common_ssh_config >>"$work/ssh_config"
    publish known_hosts <"$work/known_hosts"

    [ ! -s "$work/problems" ] || fail "$(cat "$work/problems")"
    ! asks bpa_needs_no_host || echo localhost >"$work/reached"
    [ -s "$work/reached" ] || fail "no host answered: $(sed 's/ /: /' "$work/left-out")"
}

# A Job whose creation was delayed can meet the files of a later plan.
[ -z "${BPA_REQUEST-}" ] || grep -q "^  \"bpa_request\": \"$BPA_REQUEST\"" "$request" ||
    fail "this Job was made for another plan than the one in its ConfigMap, so it did nothing"

# The arguments OPERATION @FILE stand for the request: its variables, then its calls of ansible-playbook.
case ${2-} in
@*)
    set -- "$1" "@$request"
    requested bpa_playbooks >"$work/playbooks"
    while IFS= read -r call; do set -- "$@" "$call"; done <"$work/playbooks"
    ;;
esac

step "Checking hosts"
[ -z "${BPA_BASTION-}" ] || asks bpa_needs_no_host || open_bastion
load_credentials
check_hosts

# Ansible appends options that forbid passwords; ssh keeps the first value that it is given.
export ANSIBLE_SSH_ARGS="-F '$work/ssh_config' -o StrictHostKeyChecking=yes -o PreferredAuthentications=$methods -o PasswordAuthentication=yes -o KbdInteractiveAuthentication=yes"
export ANSIBLE_HOST_KEY_CHECKING=true ANSIBLE_REMOTE_USER="$BPA_SSH_USER"
export ANSIBLE_INVENTORY_UNPARSED_FAILED=true ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true
