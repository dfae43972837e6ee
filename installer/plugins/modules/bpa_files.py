"""Writes a set of files in one round trip, and keeps the systemd service that reads them in step.

A stamp of the files is saved once the service has restarted, so a run that is killed between the
two does not lose the restart, as it would lose a handler.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from ansible.module_utils.bpa_host import STAMPS, Failure, Values, attempt, exclusive, gist, read, run, serve, write


def text_of(file: Values) -> str | None:
    if file["json"] is not None:
        return json.dumps(file["json"], indent=2, sort_keys=True) + "\n"
    return file["content"].rstrip("\n") + "\n" if (file["content"] or "").strip() else None


def put(file: Values) -> bool:
    """A file with nothing to say is removed."""
    path, text = Path(file["path"]), text_of(file)
    if text is not None:
        return write(path, text, 0o600 if file["private"] else 0o644)
    existed = path.exists()
    path.unlink(missing_ok=True)
    return existed


def systemctl(verb: str, service: str) -> None:
    if attempt(["systemctl", verb, service]).returncode != 0:
        journal = attempt(["journalctl", "--unit", service, "--lines=8", "--output=cat"]).stdout
        raise Failure(f"{service} did not {verb}: {gist(journal)}")


def act(params: Values) -> Values:
    service = params["service"]
    with exclusive():
        changed = any(list(map(put, params["files"])))
        if not service:
            return {"changed": changed}
        stamp = hashlib.sha256(json.dumps([text_of(file) for file in params["files"]]).encode()).hexdigest()
        stale = changed or read(STAMPS / service) != stamp
        if stale:
            run(["systemctl", "enable", service])
        if params["start"]:
            systemctl("restart" if stale else "start", service)
        write(STAMPS / service, stamp, 0o600)
    return {"changed": stale}


if __name__ == "__main__":
    FILE = {
        "path": {"required": True},
        "content": {"no_log": True},
        "json": {"type": "dict"},
        "private": {"type": "bool", "default": False},
    }
    serve(
        {
            "files": {"type": "list", "elements": "dict", "options": FILE, "required": True},
            "service": {},
            "start": {"type": "bool", "default": True},
        },
        act,
    )
