"""Installs packages with apt or dnf, and never removes one. Needs no python3-apt, and runs on Python 3.6."""

import re
import shutil
from typing import List, Optional

from ansible.module_utils.bpa_host import PATH, PROXY_ARGUMENT, Failure, Values, attempt, patiently, run, serve

# To apt, a trailing dash means "remove".
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9+._-]*(?<!-)\Z")
VERSION = re.compile(r"[0-9][A-Za-z0-9+.:~^_-]*\Z")
APT_INSTALL = [
    *("apt-get", "install", "--yes", "--quiet", "--no-install-recommends", "--no-remove", "--allow-downgrades"),
    *("-oAPT::Cmd::Pattern-Only=true", "-oDPkg::Lock::Timeout=300", "-oDPkg::Options::=--force-confold"),
]


def satisfies(version: str, wanted: Optional[str]) -> bool:
    """1.5 means 1.5, 1.5-2, 1.5.1 and 1:1.5+dfsg, but not 1.50 or 1.5~rc1."""
    if not wanted:
        return True
    if ":" not in wanted:
        version = version.split(":", 1)[-1]
    return re.match(re.escape(wanted) + r"($|[-+.])", version) is not None


def choose(package: Values, offered: List[str]) -> str:
    """The first version that fits, from a list that starts with the newest."""
    for version in offered:
        if satisfies(version, package["version"]):
            return version
    have = ", ".join(dict.fromkeys(offered)) or "none"
    raise Failure(f"{package['name']} has no version {package['version']}; the repositories offer {have}")


class Apt:
    def __init__(self, proxy: Values) -> None:
        self.env = dict(proxy, DEBIAN_FRONTEND="noninteractive", NEEDRESTART_SUSPEND="1")

    def installed(self, name: str) -> List[str]:
        listing = attempt(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}\n", name]).stdout
        return re.findall(r"(?m)^installed (\S+)", listing)

    def argument(self, package: Values) -> str:
        if not package["version"]:
            return str(package["name"])
        offered = re.findall(r"\| *(\S+) \|.*Packages", run(["apt-cache", "madison", package["name"]]))
        return f"{package['name']}={choose(package, offered)}"

    def update(self) -> str:
        """Waits for another apt. One dead repository is no reason to give up on the others."""
        done = attempt(["apt-get", "update", "--quiet"], env=self.env)
        if "Could not get lock" in done.stderr:
            raise Failure("another program holds apt's lock")
        return next((line for line in done.stderr.splitlines() if "Failed to fetch" in line), "")

    def install(self, packages: List[Values]) -> None:
        trouble = patiently(300, self.update, 3)
        try:
            command = APT_INSTALL + [self.argument(package) for package in packages]
            try:
                run(command, env=self.env)
            except Failure as error:
                if "dpkg was interrupted" not in str(error):
                    raise
                attempt(["dpkg", "--configure", "--pending", "--force-confold"], env=self.env)
                run([*command, "--fix-broken"], env=self.env)
        except Failure as error:
            raise Failure(f"{error} ({trouble})" if trouble else str(error)) from None


class Dnf:
    def __init__(self, proxy: Values) -> None:
        self.env = proxy

    def installed(self, name: str) -> List[str]:
        done = attempt(["rpm", "--query", "--queryformat=%{EVR}\n", name])
        return done.stdout.split() if done.returncode == 0 else []

    def argument(self, package: Values) -> str:
        if not package["version"]:
            return str(package["name"])
        offered = run(["dnf", "--quiet", "-y", "repoquery", "--queryformat=%{evr}\n", package["name"]], env=self.env)
        newest_first = sorted(offered.split(), key=lambda evr: [int(n) for n in re.findall(r"\d+", evr)], reverse=True)
        return f"{package['name']}-{choose(package, newest_first)}"

    def install(self, packages: List[Values]) -> None:
        run(["dnf", "install", "-y", "--setopt=install_weak_deps=False", *map(self.argument, packages)], env=self.env)


def act(params: Values) -> Values:
    for package in params["packages"]:
        if not NAME.match(package["name"]) or not VERSION.match(package["version"] or "0"):
            raise Failure(f"not a package name and version: {package['name']!r} {package['version'] or ''}")
    tool = next((name for name in ("apt-get", "dnf") if shutil.which(name, path=PATH)), None)
    if tool is None:
        raise Failure("the host has neither apt nor dnf")
    manager = Apt(params["proxy"]) if tool == "apt-get" else Dnf(params["proxy"])
    lacking = [
        package
        for package in params["packages"]
        if not any(satisfies(version, package["version"]) for version in manager.installed(package["name"]))
    ]
    if lacking:
        manager.install(lacking)
    return {"changed": bool(lacking)}


if __name__ == "__main__":
    PACKAGE = {"name": {"required": True}, "version": {}}
    serve(
        {
            "packages": {"type": "list", "elements": "dict", "options": PACKAGE, "required": True},
            "proxy": PROXY_ARGUMENT,
        },
        act,
    )
