"""Ansible's sudo, which also knows the words of sudo-rs, the sudo of Ubuntu from 25.10 on."""

from __future__ import annotations

from ansible.plugins.become.sudo import BecomeModule as Sudo

DOCUMENTATION = """
name: bpa_sudo
short_description: sudo or sudo-rs
description: Runs tasks as root.
options:
  become_user: {description: The user to become, default: root}
  become_exe: {description: The program, default: sudo}
  become_flags: {description: Its options, default: -H -S -n}
  become_pass: {description: The login's password, env: [{name: ANSIBLE_BECOME_PASS}]}
  sudo_chdir: {description: Unused}
"""


class BecomeModule(Sudo):  # type: ignore[misc]
    fail = (*Sudo.fail, "Authentication failed, try again")
    missing = (*Sudo.missing, "interactive authentication is required")

    def check_password_prompt(self, b_output: bytes) -> bool:
        """sudo-rs puts words of its own around the prompt."""
        return bool(self.prompt) and self.prompt.encode() in b_output
