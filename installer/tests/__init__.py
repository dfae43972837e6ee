"""Unit tests of the Ansible plugins. Whole runs are tested in the lab, by e2etest/."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "plugins/callback"))
