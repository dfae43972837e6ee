"""Unit tests of the installer's decisions. Whole runs are tested in the lab, by e2etest/."""

import sys
from pathlib import Path

import ansible.module_utils

ROOT = Path(__file__).parent.parent
ansible.module_utils.__path__.append(str(ROOT / "lib/ansible/module_utils"))
sys.path += [str(ROOT / folder) for folder in ("agent", "plugins/callback", "plugins/filter", "plugins/modules")]
