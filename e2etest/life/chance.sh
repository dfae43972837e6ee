# shellcheck shell=bash disable=SC2034 # the verifier reads $drawn
# Draws that depend on the seed alone, and the kills that strike during an event.

# draw CHOICE...: sets $drawn. Bash's own generator differs between versions.
draw() {
  dice=$(((dice * 1103515245 + 12345) % 2147483648))
  drawn=${*:dice / 65536 % $# + 1:1}
}

# without WORD WORD...
without() { printf '%s\n' "${@:2}" | grep -vxF "$1" | xargs || true; }

running_job() { field "$NAME" '{.status.runs[?(@.result=="Running")].job}' | grep .; }

# The reporter in a Job's pod is the same program, with other arguments.
kill_operator() {
  # shellcheck disable=SC2016 # the host's shell expands these
  on_host 0 sh -c 'for pid in $(pidof bpa); do grep -qzx run /proc/$pid/cmdline && kill -KILL $pid && echo $pid; done' | grep .
}

kill_job() { kubectl delete pods -l "job-name=$1" --field-selector status.phase=Running --now --wait=false -o name | grep ^pod/; }

# strike operator|job SECONDS: that long into the event's first Job, or in a later one if that has ended.
strike() {
  local job
  until running_job &>/dev/null; do sleep 1; done
  sleep "$2"
  until job=$(running_job 2>/dev/null) && "kill_$1" "$job" &>/dev/null; do sleep 1; done
  say "Killed the $1 during $job"
  echo "$1 $job" >>"$SCRATCH/killed"
}
