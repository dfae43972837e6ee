"""Fetches one release's binaries, all at once, and keeps only what matches its checksum.

Check mode only asks the mirror whether it has them. `activate` puts them on PATH.
"""

from __future__ import annotations

import base64
import hashlib
import http.client
import os
import re
import shutil
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ansible.module_utils.bpa_api import own_record
from ansible.module_utils.bpa_host import (
    PROXY_ARGUMENT,
    RELEASES,
    Failure,
    Values,
    binary,
    exclusive,
    patiently,
    run,
    serve,
)

RETRY_SECONDS = 6


def fetch(url: str) -> Iterator[bytes]:
    parts = urlsplit(url)
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    try:
        request = urllib.request.Request(url)
        if parts.username:
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        with urllib.request.urlopen(request, timeout=20) as response:
            yield from iter(lambda: response.read(2**20), b"")
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise Failure(f"cannot fetch {url}: {error}; check spec.kubernetesVersion and the binary mirror") from None


def checksum(url: str) -> str:
    found = re.match(rb"[0-9a-f]{64}\b", b"".join(fetch(f"{url}.sha256")))
    if not found:
        raise Failure(f"the mirror's {url.rpartition('/')[2]}.sha256 holds no SHA-256 checksum")
    return found[0].decode()


def download(url: str, path: Path) -> None:
    expected, digest = checksum(url), hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    try:
        with draft.open("wb") as file:
            for block in fetch(url):
                digest.update(block)
                file.write(block)
            file.flush()
            os.fsync(file.fileno())
        if digest.hexdigest() != expected:
            raise Failure(f"{path.name} from the mirror has the checksum {digest.hexdigest()}, not {expected}")
        draft.chmod(0o755)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def activate(version: str, names: list[str]) -> None:
    """A binary that the host's owner put in /usr/local/bin stays."""
    for name in names:
        link = Path("/usr/local/bin", name)
        if link.is_symlink() and RELEASES in link.readlink().parents:
            link.unlink()
        if not os.path.lexists(link):
            link.symlink_to(binary(version, name))
    # The record names the release that is in use until an upgrade has finished.
    for release in RELEASES.iterdir():
        if release.name not in (version, own_record().get("version")):
            shutil.rmtree(release)


def act(params: Values) -> Values:
    os.environ.update({name: value for name, value in params["proxy"].items() if value})
    version = params["version"]
    folder = f"{params['mirror'].rstrip('/')}/release/v{version}/bin/linux/{params['architecture']}"

    def obtain(name: str) -> None:
        if params["check_mode"]:
            patiently(RETRY_SECONDS, lambda: checksum(f"{folder}/{name}"), 2)
        else:
            patiently(RETRY_SECONDS, lambda: download(f"{folder}/{name}", binary(version, name)), 2)

    def obtain_all() -> bool:
        lacking = [name for name in params["names"] if not binary(version, name).exists()]
        with ThreadPoolExecutor() as pool:
            return bool(list(pool.map(obtain, lacking)))

    if params["check_mode"]:
        return {"changed": obtain_all()}
    with exclusive():
        changed = obtain_all()
        if params["activate"]:
            activate(version, params["names"])
    images = run([binary(version, "kubeadm"), "config", "images", "list", f"--kubernetes-version=v{version}"])
    return {
        "changed": changed,
        "pause": next(image.rpartition("/")[2] for image in images.split() if "/pause:" in image),
    }


if __name__ == "__main__":
    serve(
        {
            "mirror": {"required": True},
            "version": {"required": True},
            "architecture": {"required": True},
            "names": {"type": "list", "elements": "str", "required": True},
            "activate": {"type": "bool", "default": False},
            "proxy": PROXY_ARGUMENT,
        },
        act,
        check_mode=True,
    )
