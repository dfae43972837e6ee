"""What the modules share. Runs on Python 3.6, as the software step also serves older clusters."""

import contextlib
import fcntl
import os
import re
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Optional, Sequence, TypeVar

from ansible.module_utils.basic import AnsibleModule

RECORD = Path("/etc/bpa/node.json")
PROGRESS = Path("/etc/bpa/progress")
# The authority that the host joined under, which tells if its owner has since put it in another cluster.
JOINED_CA = Path("/etc/bpa/joined-ca.crt")
PKI = Path("/etc/kubernetes/pki")
ADMIN_CONF = Path("/etc/kubernetes/admin.conf")
KUBELET_CONF = Path("/etc/kubernetes/kubelet.conf")
ETCD_DATA = Path("/var/lib/etcd/member")
RELEASES = Path("/opt/bpa/kubernetes")
STAMPS = Path("/var/lib/bpa")
LOCK = Path("/run/bpa-installer.lock")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PROXY_ARGUMENT = {
    "type": "dict",
    "default": {},
    "options": {"http_proxy": {"no_log": True}, "https_proxy": {"no_log": True}, "no_proxy": {}},
}

Values = Dict[str, Any]
T = TypeVar("T")


class Failure(Exception):
    """Its text goes to the user."""


def serve(arguments: Values, action: Callable[[Values], Values], check_mode: bool = False) -> None:
    """Runs a module. Its action gets the parameters, with `check_mode` among them."""
    module = AnsibleModule(argument_spec=arguments, supports_check_mode=check_mode)
    os.umask(0o022)
    try:
        result = action(dict(module.params, check_mode=module.check_mode))
    except (Failure, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(**result)


def gist(output: str) -> str:
    """The part of a command's output that says what went wrong."""
    noise = re.compile(
        r"[IW]\d{4} |W: |\[WARNING|Warning: |To see the stack trace|\[preflight\] If you know|evicting pod"
    )
    lines = [line.strip() for line in output.splitlines()]
    lines = [line for line in lines if line and not noise.match(line)]
    errors = [line for line in lines if re.match(r"\[ERROR|E: |[Ee]rror|couldn't|failed", line)]
    return " ".join(list(dict.fromkeys(errors or lines))[-4:])[:700]


def attempt(
    command: Sequence[Any], stdin: str = "", env: Optional[Values] = None, keep: Sequence[int] = ()
) -> "subprocess.CompletedProcess[str]":
    """The environment is clean because kubeadm would copy a login's proxy settings into its pods."""
    environment = {"PATH": PATH, "LC_ALL": "C", "HOME": "/root"}
    environment.update({name: value for name, value in (env or {}).items() if value})
    return subprocess.run(
        [str(word) for word in command],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env=environment,
        pass_fds=keep,
        check=False,
    )


def run(command: Sequence[Any], stdin: str = "", env: Optional[Values] = None, keep: Sequence[int] = ()) -> str:
    done = attempt(command, stdin, env, keep)
    if done.returncode < 0:
        raise Failure(f"{Path(command[0]).name} was killed by signal {-done.returncode}")
    if done.returncode != 0:
        why = gist(done.stderr) or gist(done.stdout) or f"exit status {done.returncode}"
        raise Failure(f"{Path(command[0]).name}: {why}")
    return done.stdout


def patiently(seconds: float, action: Callable[[], T], pause: float = 1) -> T:
    """Repeats the action until it stops failing, or raises its last failure."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except Failure:
            if time.monotonic() >= deadline:
                raise
        time.sleep(pause)


@contextlib.contextmanager
def exclusive() -> Iterator[int]:
    """A killed run leaves its last command running on the host; the next run waits for it."""
    with open(os.open(str(LOCK), os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock:

        def take() -> None:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Failure(f"a command of an earlier run still holds {LOCK}") from None

        patiently(900, take, 0.5)
        yield lock.fileno()


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def write(path: Path, text: str, mode: int = 0o644) -> bool:
    """Replaces the file in one step that survives a power cut. Returns whether it differed."""
    if path.exists() and read(path) == text:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with open(os.open(str(draft), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    return True


def binary(version: str, name: str) -> Path:
    return RELEASES / version / "bin" / name


def host_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
