# Prints why KUD's installer failed, from its log: that of Ansible 2.9's default callback, among bash's traces.
# It runs in mawk 1.3.3, which has no character classes and no counted repeats.

# The string of this name in the result, which is JSON.
function field(name,    text) {
    if (!match(result, "\"" name "\": \"([^\"\\\\]|\\\\.)*\"")) return ""
    text = substr(result, RSTART + length(name) + 5, RLENGTH - length(name) - 6)
    gsub(/\\\\/, "\001", text)
    gsub(/\\[rn]/, "\n", text)
    gsub(/\\t/, " ", text)
    gsub(/\\"/, "\"", text)
    gsub(/\001/, "\\", text)
    return text
}

# The lines of a command's output that say what went wrong, or else its last.
function complaints(output,    lines, count, i, line, found, last) {
    count = split(output, lines, "\n")
    for (i = 1; i <= count; i++) {
        line = lines[i]
        sub(/^ +/, "", line)
        if (line == "" || line ~ /^(To see the stack trace|\[WARNING|\[preflight\] If you|(Shared c|C)onnection to )/) continue
        if (tolower(line) ~ /^(\[?error|e: |fatal|failed|unable)/) found = found (found == "" ? "" : " ") line
        last = line
    }
    return found == "" ? last : found
}

function and_also(message, detail) {
    return detail == "" || index(message, detail) ? message : message (message == "" ? "" : ": ") detail
}

function explain(    message, output) {
    if (field("censored") != "") return "the task hides its result (no_log)"
    message = field("msg")
    # With a terminal, a module's traceback arrives on standard output.
    output = complaints(field("module_stdout") "\n" field("module_stderr"))
    if (output != "") sub(/\n.*/, "", message)
    if (output ~ /ansible.module_utils.six.moves/) output = output "; KUD's Ansible cannot run on Python 3.12 or later"
    message = and_also(and_also(message, output), complaints(field("stderr")))
    message = and_also(and_also(message, field("assertion")), field("response"))
    return message == "" ? "it failed" : message
}

function end_result() {
    found = "host " host ", task \"" task "\": " explain()
    result = ""
}

function hide(text, secret,    at, shown) {
    while (secret != "" && (at = index(text, secret))) {
        shown = shown substr(text, 1, at - 1) "[hidden]"
        text = substr(text, at + length(secret))
    }
    return shown text
}

# The result of an assert, and any result under KUD_DEBUG, is indented over several lines.
result != "" {
    result = result $0
    if ($0 ~ /^}/) end_result()
    next
}
/^(TASK|RUNNING HANDLER) \[/ {
    task = $0
    sub(/^[^[]*\[/, "", task)
    sub(/\][ *]*$/, "", task)
    before_task = found
}
/^(fatal|failed): \[/ {
    host = substr($2, 2)
    sub(/\].*/, "", host)
    result = $0
    if ($0 !~ /[{]$/) end_result()
}
/^\.\.\.ignoring/ { found = before_task }
# A playbook that ends with no host failed has rescued whatever failed in it.
/^PLAY RECAP/ { before_recap = found; found = "" }
/ : ok=[0-9]/ && / (unreachable|failed)=[1-9]/ { found = before_recap }
# Ansible's own errors end a playbook at once, so one that a play follows came from a command that went on.
/^ERROR! / { error = substr($0, 8) }
/^PLAY \[/ { error = "" }
/^Error: / && found == "" { error = substr($0, 8) }
END {
    if (result != "") end_result()
    said = hide(error == "" ? found : error, ENVIRON["ANSIBLE_BECOME_PASS"])
    gsub(/\n+/, " ", said)
    print said
}
