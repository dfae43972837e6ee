"""Whether etcd can spare a member."""

from __future__ import annotations

from typing import NamedTuple


class Member(NamedTuple):
    id: str
    name: str
    address: str
    voter: bool
    healthy: bool


def objection(members: list[Member], leaving: Member) -> str:
    """Why the member must stay, or nothing."""
    if not leaving.voter:
        return ""
    left = [member for member in members if member.voter and member != leaving]
    if not left:
        return f"{leaving.name} is the last etcd member"
    needed = len(left) // 2 + 1
    down = [member.name or member.address for member in left if not member.healthy]
    if len(left) - len(down) >= needed:
        return ""
    return (
        f"without {leaving.name or leaving.address}, etcd would need {needed} healthy members of {len(left)}"
        f" and have {len(left) - len(down)}; first repair or remove {', '.join(down)}"
    )
